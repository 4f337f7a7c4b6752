-- The start of every script.
--
-- KEYS  1 the main key; 2 the queue; 3 the waiting clients; 4 the marks; 5 the meta hash, for
--       the kinds that have one. A script that is given only the first must leave the rest alone.
-- ARGV  1 the script's name; 2 how messages travel: p on one primary, b broadcast, s sharded

local KEY, QUEUE, ALIVE, MARKS, META = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local MODE = ARGV[2]
local WINDOW = 60000 -- how long a request is remembered, in ms
local call, safely = redis.call, redis.pcall

-- The server's clock, read once: clock in microseconds, now in milliseconds.
local micros
local function clock()
  if not micros then
    local time = call('TIME')
    micros = tonumber(time[1]) * 1000000 + tonumber(time[2])
  end
  return micros
end
local function now() return math.floor(clock() / 1000) end

-- Lua's own conversion to text keeps only 14 digits.
local function int(n) return string.format('%d', n) end

local function failed(reply) return type(reply) == 'table' and reply.err end

-- try is call that answers nil when the key is of another type. A missing value is false.
local function try(...)
  local reply = safely(...)
  if not failed(reply) then return reply end
  if not string.find(reply.err, 'WRONGTYPE', 1, true) then error(reply.err) end
end

-- outlast makes key live for at least ms more.
local function outlast(key, ms)
  if call('PTTL', key) < ms then call('PEXPIRE', key, int(ms)) end
end

-- mark records a fact that holds for ms, and forgets those that no longer do.
local function mark(fact, ms)
  call('ZREMRANGEBYSCORE', MARKS, '-inf', int(now()))
  call('ZADD', MARKS, int(now() + ms), fact)
  outlast(MARKS, ms)
end

-- marked answers for how many more ms a fact holds, or nil.
local function marked(fact)
  local expiry = MARKS and call('ZSCORE', MARKS, fact)
  if expiry and tonumber(expiry) > now() then return tonumber(expiry) - now() end
end

-- ours tells an owner that we wrote, <uuid>:<number>:<label>, from Java's or anyone else's.
local function ours(owner) return string.match(owner, '^[%x-]+:%d+:') ~= nil and string.sub(owner, 37, 37) == ':' end

-- redisson names a companion of the main key as Redisson does.
local function redisson(role)
  if string.find(KEY, '{', 1, true) then return role .. ':' .. KEY end
  return role .. ':{' .. KEY .. '}'
end

-- Publishing may be forbidden, and must then not stop a script halfway: messages are only
-- early news, and the next heartbeat makes up for them.

local function count(subcommand, channel)
  local reply = safely('PUBSUB', subcommand, channel)
  return not failed(reply) and reply[2] or 0
end

-- announce publishes on one of Redisson's channels, for Java clients in either of their modes.
local function announce(channel, payload)
  if MODE == 's' then
    safely('SPUBLISH', channel, payload)
    if count('NUMSUB', channel) == 0 then return end
  end
  safely('PUBLISH', channel, payload)
end

-- tell sends a ticket's client '<verb> <ticket number> <detail>'. An inbox starts with its mode.
local function tell(ticket, verb, detail)
  safely(string.sub(ticket.inbox, 1, 1) == 's' and 'SPUBLISH' or 'PUBLISH', string.sub(ticket.inbox, 2),
    verb .. ' ' .. string.match(ticket.owner, ':(%d+):') .. ' ' .. detail)
end

-- clash is the refusal for a main key that holds something other than what is wanted.
local function clash(wanted)
  local found = call('TYPE', KEY).ok
  if found == 'zset' and call('ZSCORE', KEY, 'rcoord:semaphore') then
    found = 'a semaphore'
  elseif found == 'zset' and call('ZSCORE', KEY, 'rcoord:readers') then
    found = 'a read-write lock'
  elseif found == 'hash' and string.match(call('HRANDFIELD', KEY), '^[%x-]+:%d+') then
    found = 'a lock'
  else
    found = 'a ' .. (found == 'string' and META and call('HGET', META, 'kind') or found)
  end
  return 'INVALID name clash: the key holds ' .. found .. ', not ' .. wanted
end

-- Each kind fills in store. A ticket t has owner and weight; one that waits also ttl, terms
-- and inbox.
--
--   left(t)         the ms that t's hold has left, or nil if it has none
--   set(t, ms, n)   gives t's hold ms, and the hold count n if that is given
--   drop(t)         ends t's hold; true if there was one
--   vet(t)          why t can never be admitted, or nil
--   admit(t, ms)    gives t a hold of ms if it fits; true if so
--   outlook()       the ms until things change by themselves, or -1; who is in the way:
--                   0 we are, 1 a stranger who sends no grant, 2 one without a TTL;
--                   and true if nothing that happens before then matters
--
-- and, if it needs them:
--
--   full()          true if nothing can be admitted, which spares reading the queue
--   refused(t)      told that t will wait
--   released()      told that a hold has ended, before the queue is served
--   settled()       told after the queue has been served that a hold had ended
--   rename(t, to)   gives t's hold to another owner
--   unqueued        waiters try again instead of queueing
--   unordered       a ticket that fits is admitted even if others wait
local store = {}

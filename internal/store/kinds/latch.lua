-- The latch: Redisson's RCountDownLatch. Each arming is a round, and a ticket's terms name
-- the round that it waits for, so that the next round cannot be mistaken for it.
--
-- KEYS  6 the set of participants that are done in this round
-- META  round; count, as last seen; deadline, or 0; cleared, if Delete came last;
--       end:<round>, one of zero, deleted, expired, vanished and aborted:<reason>;
--       counting, '<count before> <participant>' until that participant is in the set

local DONE = KEYS[6]
local CHANNEL = 'redisson_countdownlatch__channel__{' .. KEY .. '}'
local DAY = 86400000 -- how long the end of a round is remembered,
local ROUNDS = 1024 -- unless this many follow it

store.unordered = true

local latch -- round, count (false if unset), outcome (false while it runs), cleared, refusal

local function outcome(round) return call('HGET', META, 'end:' .. round) end

local function finish(how)
  call('DEL', DONE)
  call('PEXPIRE', META, int(DAY))
  call('HSET', META, 'end:' .. latch.round, how)
  latch.outcome = how
end

-- keep makes the siblings last as long as the running round needs them.
local function keep()
  local ttl = call('PTTL', KEY)
  call('PEXPIRE', META, int(ttl < 0 and MONTH or ttl + DAY))
  call('PEXPIRE', DONE, int(ttl < 0 and MONTH or ttl + 1))
  call('HSET', META, 'count', latch.count)
end

local function newRound()
  latch.round = int(latch.round and tonumber(latch.round) + 1 or clock())
  latch.outcome, latch.cleared = false, false
  call('DEL', DONE)
  call('HDEL', META, 'cleared', 'end:' .. int(tonumber(latch.round) - ROUNDS))
  call('HSET', META, 'kind', 'latch', 'round', latch.round, 'count', latch.count, 'deadline', int(deadline()))
  keep()
end

-- catchUp ends the running round if its key says so. seen is the count as last seen.
local function catchUp(seen, due)
  if latch.count == '0' or not latch.count and seen == '0' then
    passMaxmemory()
    call('HSET', META, 'count', '0')
    if latch.count then call('DEL', KEY) end
    latch.count = false
    announce(CHANNEL, '0')
    finish('zero')
  elseif not latch.count and latch.cleared then
    finish('deleted')
  elseif not latch.count or tonumber(latch.count) > tonumber(seen) then
    -- With some slack, for a promoted replica whose clock is a little behind.
    finish(due > 0 and now() >= due - 50 and 'expired' or 'vanished')
  end
end

-- observe reads the latch, and brings the siblings up to date with whatever has happened to its
-- key: expiry, Java's changes, and our own.
local function observe()
  if latch then return latch end
  local meta = call('HMGET', META, 'round', 'count', 'deadline', 'cleared', 'counting')
  latch = {round = meta[1], cleared = meta[4], outcome = meta[1] and outcome(meta[1])}
  latch.count, latch.refusal = read('latch')
  if latch.refusal then return latch end
  if latch.round and not latch.outcome then catchUp(meta[2], tonumber(meta[3])) end
  local running = latch.round and not latch.outcome
  if meta[5] then
    local before, participant = string.match(meta[5], '^(%S+) (.*)$')
    passMaxmemory()
    if running and tonumber(latch.count) < tonumber(before) then call('SADD', DONE, participant) end
    call('HDEL', META, 'counting')
  end
  if running then
    keep()
  elseif latch.count and not (latch.outcome and string.match(latch.outcome, '^aborted:') and call('PTTL', KEY) >= 0) then
    newRound()
  end
  return latch
end

-- describe reports on a round, or on the latest for '0': the count; the round, or 0 if the latch is
-- not set; how it ended, or nothing while it runs, or lost if there is no record of it; and the latest
-- round that there is a record of, or 0.
local function describe(round)
  local latest = latch.round or '0'
  if round == '0' then
    if not latch.round or latch.cleared and not latch.count then return {'0', '0', '', latest} end
    round = latest
  end
  local how = outcome(round) or round ~= latest and 'lost' or ''
  return {latch.count or '0', round, how, latest}
end

function store.left() end

function store.drop() return false end

function store.validate(t)
  if observe().refusal then return latch.refusal end
  local how = outcome(t.terms)
  if how ~= 'zero' then return how or t.terms ~= latch.round and 'vanished' or nil end
end

function store.admit(t) return outcome(t.terms) == 'zero' end

function store.nextChange() return observe().count and math.max(call('PTTL', KEY), -1) or -1, 0 end

-- Everything that one client has to say about its waiters for one name.
--
-- ARGV   3 the client's inbox, then for each ticket: verb, owner, ttl, weight, terms. The verbs:
--          l  leave, and pass on a grant that came meanwhile
--          b  the same, and bury the ticket, because a copy of its join may still come
--          c  check, and keep the client alive
--          j  join: be admitted now, or wait
--          t  try: be admitted now, or not at all
-- Reply  the server's clock; the outlook's ms and stranger; 1 if this client should watch that
--        stranger; then for each c, j and t: the TTL of its hold, QUEUED, BUSY, GONE, or a
--        refusal as text

local QUEUED, BUSY, GONE = -1, -2, -3
local INBOX = ARGV[3]
store.caller = INBOX

local tickets, dropped, checking = {}, false, false
for i = 4, #ARGV, 5 do
  local verb = ARGV[i]
  local t = {
    verb = verb, trying = verb == 't', inbox = INBOX,
    owner = ARGV[i + 1], ttl = ARGV[i + 2], weight = tonumber(ARGV[i + 3]), terms = ARGV[i + 4],
  }
  t.member = encode(t)
  if verb == 'l' or verb == 'b' then
    dequeue(t)
    dropped = store.drop(t) or dropped
    if verb == 'b' then mark('buried ' .. t.owner, WINDOW) end
  else
    checking = checking or verb == 'c'
    tickets[#tickets + 1] = t
  end
end

local function stayAlive()
  -- Expiry first: a server at maxmemory then allows the rest.
  call('PEXPIRE', QUEUE, 4 * CLAIM)
  if call('ZADD', ALIVE, int(now() + CLAIM), INBOX) == 1 then call('ZREMRANGEBYSCORE', ALIVE, '-inf', int(now())) end
  call('PEXPIRE', ALIVE, 4 * CLAIM)
end

if checking and call('EXISTS', QUEUE) == 1 then stayAlive() end
if dropped then
  settle()
  moved = false
else
  serve()
end

local tail -- the last ticket's score, once one has joined
local function answer(t)
  local left = store.left(t)
  if left then return left end
  if call('ZSCORE', QUEUE, t.member) then return QUEUED end
  if t.verb == 'c' or marked('buried ' .. t.owner) then return GONE end
  local refusal = store.vet(t)
  if refusal then return refusal end
  local ahead = not (store.unqueued or store.unordered) and (tail or store.full and store.full() or head())
  if not ahead and store.admit(t, tonumber(t.ttl)) then return tonumber(t.ttl) end
  if t.trying then return BUSY end
  if store.unqueued then
    store.refused(t)
    return BUSY
  end
  tail = (tail or tonumber(call('ZRANGE', QUEUE, '-1', '-1', 'WITHSCORES')[2] or 0)) + 1
  call('ZADD', QUEUE, int(tail), t.member)
  return QUEUED
end

local reply, waiting = {clock(), -1, 0, 0}, false
for i, t in ipairs(tickets) do
  reply[4 + i] = answer(t)
  waiting = waiting or reply[4 + i] == QUEUED or reply[4 + i] == BUSY
end
if tail then
  stayAlive()
  first = first or nil
end
if moved then brief() end
if waiting then
  local quiet
  reply[2], reply[3], quiet = store.outlook()
  if reply[3] > 0 and not quiet and (store.unqueued or head() and first.inbox == INBOX) then reply[4] = 1 end
end
return reply

-- The queue, for every kind.
--
-- QUEUE  sorted set: '<ttl> <weight> <terms> <length of inbox> <inbox><owner>' by arrival
-- ALIVE  sorted set: inbox by the time until which its client counts as alive

local CLAIM = 3000 -- how long a grant waits to be taken up, and a heartbeat keeps a client alive
local SOON = 1100 -- what happens sooner than this comes before the next heartbeat

local function encode(t)
  return t.ttl .. ' ' .. int(t.weight) .. ' ' .. t.terms .. ' ' .. #t.inbox .. ' ' .. t.inbox .. t.owner
end

local function decode(member)
  local ttl, weight, terms, length, rest = string.match(member, '^(%d+) (%d+) (%d+) (%d+) (.*)$')
  length = tonumber(length)
  return {
    member = member, ttl = ttl, weight = tonumber(weight), terms = terms,
    inbox = string.sub(rest, 1, length), owner = string.sub(rest, length + 1),
  }
end

local moved = false -- the queue has a new head, who has not been told the outlook
local first -- the head: nil if not known, false if there is none

local function dequeue(t)
  if call('ZREM', QUEUE, t.member) == 1 then moved, first = true, nil end
end

-- head answers the first ticket of a live client, and drops those before it.
local function head()
  while first == nil do
    local member = call('ZRANGE', QUEUE, '0', '0')[1]
    if not member then
      first = false
      if moved then call('DEL', ALIVE) end
    else
      first = decode(member)
      if tonumber(call('ZSCORE', ALIVE, first.inbox) or 0) <= now() then dequeue(first) end
    end
  end
  return first
end

-- serve grants to every head that fits. The grant states its TTL and its time.
local function serve()
  if store.unqueued then return end
  while not (store.full and store.full()) and head() do
    local t = first
    local claim = math.min(tonumber(t.ttl), CLAIM)
    if store.vet(t) then
      tell(t, 'w', '0') -- It will find its ticket gone, join again and learn why.
    elseif store.admit(t, claim) then
      tell(t, 'g', int(claim) .. ' ' .. int(clock()))
    else
      break
    end
    dequeue(t)
  end
end

-- brief tells the head what it could not learn in time from its own heartbeat.
local function brief()
  if not head() then return end
  local wake, stranger = store.outlook()
  if wake >= 0 and wake < SOON then
    tell(first, 'w', int(wake))
  elseif stranger > 0 then
    tell(first, 'w', int(SOON))
  end
end

-- settle passes on what the end of a hold has made free.
local function settle()
  if QUEUE then
    if store.released then store.released() end
    serve()
    brief()
  end
  if store.settled then store.settled() end
end

-- What the rate limiters share. A name has one count for each period that is in use with it. A count
-- is a sorted set, so that no lock of any release mistakes it for its own. This file needs only
-- lib/prelude.lua.
--
-- The first period's count is at the main key, in a form that release e433700 reads and writes too. The
-- other counts are at sibling keys, which that release leaves alone. A period can have a count at both
-- the main key and a sibling. Units must then fit in both, and are recorded in both. The main key lives
-- at least as long as the siblings, so that nothing else takes the name meanwhile.
--
-- A turn is the moment from which a caller may use its units. A caller that will wait books a turn in
-- the future. Moments and durations are in microseconds, unless a comment says otherwise.
--
-- KEYS  1 the main key
--       then a sibling for each period that a name may have

local RATE_MARKER = 'rcoord:rate' -- Its score is minus the moment at which the set was made.
local EXPIRY_MARGIN = 50 -- A key lives this many ms longer than needed, since some servers expire keys early.

-- The interface of a limiter. kinds/smooth.lua and kinds/window.lua fill in this table.
--
--   name                   What to call the limiter in an error.
--   readCount(key)         Returns the count at a key, or nil if the key holds something else.
--   readRequest()          Returns the request's period and units, and what else the limiter needs from
--                          ARGV. ops/take.lua adds patience and waiter.
--   take(request, ownCounts, counts)
--                          Judges a request by ownCounts, the counts of its period, and records it if
--                          it is admitted. Returns the verdict that ops/take.lua describes.
--   giveBack(key, member)  Removes a waiter's member from a count.
--   usage(count)           Returns the units in use, the limit, and the period in nanoseconds.
--
-- A count has these fields, and any that its limiter adds:
--
--   key      where it is stored
--   exists   whether the key exists
--   idleAt   the moment from which the count is the same as an unused one
--   period   its period as text, or nil if the count is empty
local limiter = {}

local function emptyCount(key, exists)
  return {key = key, exists = exists, idleAt = 0}
end

local function inUse(count)
  return count.idleAt > nowMicros()
end

-- readCounts returns the counts in the order of KEYS, or nil if a key holds something else. If no
-- sibling exists, it returns only the main key's count.
local function readCounts()
  local hasSiblings = #KEYS > 1 and call('EXISTS', unpack(KEYS, 2)) > 0
  local keysToRead = 1
  if hasSiblings then keysToRead = #KEYS end
  local counts = {}
  for i = 1, keysToRead do
    counts[i] = limiter.readCount(KEYS[i])
    if not counts[i] then return nil end
  end
  return counts
end

-- claimCount finds the first key, from the given position on, whose count is not in use. It puts an
-- empty count for that key in counts, and returns it. It returns nil if all the keys are in use.
local function claimCount(counts, from)
  for i = from, #KEYS do
    local old = counts[i]
    if not old or not inUse(old) then
      counts[i] = emptyCount(KEYS[i], false)
      counts[i].hasLeftovers = old and old.exists
      return counts[i]
    end
  end
  return nil
end

-- deleteLeftovers deletes the idle count that was at a claimed key. Call it before writing to a count.
local function deleteLeftovers(count)
  if count.hasLeftovers then call('DEL', count.key) end
  count.hasLeftovers = false
end

-- setExpiries makes each key last until its count is idle, and the main key until all counts are idle.
--
-- With onlyExtend it shortens no key's life. It then writes only if an aborted script has left a key
-- without the TTL that it needs.
local function setExpiries(counts, onlyExtend)
  local allIdleAt = 0
  for i = #counts, 1, -1 do
    local count = counts[i]
    allIdleAt = math.max(allIdleAt, count.idleAt)
    local neededUntil = count.idleAt
    if i == 1 then neededUntil = allIdleAt end
    local neededUntilMs = math.floor(neededUntil / 1000)

    local mustSet = count.exists
    if mustSet and onlyExtend then
      local ttl = call('PTTL', count.key)
      mustSet = ttl == NO_TTL or nowMs() + ttl < neededUntilMs
    end
    if mustSet then call('PEXPIREAT', count.key, int(neededUntilMs + EXPIRY_MARGIN)) end
  end
end

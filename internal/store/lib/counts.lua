-- The counts of a rate limiter's name, one for each period that is in use. Each is a sorted set,
-- which no lock of any release takes for its own.
--
-- The first period has the main key, in a form that release e433700 reads and writes too. The others
-- have siblings, which that release leaves alone. A period can be in both the main key and a sibling.
-- Units must then fit in both, and are recorded in both. The main key outlives the siblings, so that
-- nothing else takes the name meanwhile.
--
-- KEYS  1 the main key; then a sibling for each period that a name may have

local MARKER = 'rcoord:rate' -- scored minus the microsecond at which the set was made
local GRACE = 50 -- how many ms a key outlives its use, for servers that expire keys a little early

-- Each kind fills in limiter. A count has key, exists, and idleAt: the microsecond from which it is as
-- if unused. One that has anything in it also has period, as text.
--
--   name                 what to call the kind in an error
--   read(key)            the count at a key, or nil if the key holds something else
--   request()            the arguments: period, units, and what else the kind needs
--   take(r, own, counts) judges a request by the counts of its period, and records it if it is
--                        admitted; answers the reply of ops/take.lua, without its last item
--   giveBack(key, member)  removes a waiter's member
--   usage(count)         the units in use, the limit, and the period in nanoseconds
local limiter = {}

local function emptyCount(key, exists) return {key = key, exists = exists, idleAt = 0} end

local function inUse(count) return count.idleAt > clock() end

-- readCounts answers the counts in the order of the keys, or nil if a key holds something else. If
-- no sibling exists, it answers only the main key's.
local function readCounts()
  local last = 1
  if #KEYS > 1 and call('EXISTS', unpack(KEYS, 2)) > 0 then last = #KEYS end
  local counts = {}
  for i = 1, last do
    counts[i] = limiter.read(KEYS[i])
    if not counts[i] then return nil end
  end
  return counts
end

-- claim answers an empty count in the first key, from the given place on, that is not in use. It
-- answers nil if all are in use.
local function claim(counts, from)
  for i = from, #KEYS do
    local count = counts[i]
    if not count or not inUse(count) then
      counts[i] = emptyCount(KEYS[i], false)
      counts[i].hasLeftovers = count and count.exists
      return counts[i]
    end
  end
end

-- prepare is called before the first write to a count.
local function prepare(count)
  if count.hasLeftovers then call('DEL', count.key) end
  count.hasLeftovers = false
end

-- expire has each key last until its count is idle, and the main key until all are. With onlyExtend
-- it shortens no key's life, and writes nothing unless an aborted script has left one without its TTL.
local function expire(counts, onlyExtend)
  local latest = 0
  for i = #counts, 1, -1 do
    local count = counts[i]
    latest = math.max(latest, count.idleAt)
    local at = math.floor((i == 1 and latest or count.idleAt) / 1000) + GRACE
    local needed = count.exists
    if needed and onlyExtend then
      local ttl = call('PTTL', count.key)
      needed = ttl == -1 or now() + ttl < at - GRACE
    end
    if needed then call('PEXPIREAT', count.key, int(at)) end
  end
end

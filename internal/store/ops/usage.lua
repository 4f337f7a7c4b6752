-- Describes a rate limiter's counts, without changing them. It needs lib/counts.lua and a limiter.
--
-- KEYS   those of lib/counts.lua
-- Reply  four items for the main key's count, and four for each other count that is in use: the units
--        in use, the limit, the period in nanoseconds, and the number of booked turns

-- countBookedTurns reads the first BATCH members whose score is in the future. It counts all later
-- members as waiters'.
local function countBookedTurns(key)
  local afterNow = '(' .. int(nowMicros())
  local turns = call('ZCOUNT', key, afterNow, '+inf')
  for _, member in ipairs(call('ZRANGEBYSCORE', key, afterNow, '+inf', 'LIMIT', '0', BATCH)) do
    local hasWaiter = string.sub(member, -1) ~= ' '
    if not hasWaiter then turns = turns - 1 end
  end
  return turns
end

local reply = {}
for _, count in ipairs(readCounts() or {}) do
  local isMainCount = count.key == KEY and count.period
  if inUse(count) or isMainCount then
    local used, limit, period = limiter.usage(count)
    table.insert(reply, int(used))
    table.insert(reply, int(limit))
    table.insert(reply, period)
    table.insert(reply, int(countBookedTurns(count.key)))
  end
end
return reply

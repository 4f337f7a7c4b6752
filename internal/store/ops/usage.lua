-- Describes a rate limiter's counts, without changing them.
--
-- KEYS   those of lib/counts.lua
-- Reply  four items for the main key's count, and for each other that is in use: the units in use, the
--        limit, the period in nanoseconds, and the turns to come

-- turnsToCome looks at the first BATCH members that lie ahead, and counts later ones as waiters'.
local function turnsToCome(key)
  local later = '(' .. int(clock())
  local turns = call('ZCOUNT', key, later, '+inf')
  for _, member in ipairs(call('ZRANGEBYSCORE', key, later, '+inf', 'LIMIT', '0', BATCH)) do
    local hasWaiter = string.sub(member, -1) ~= ' '
    if not hasWaiter then turns = turns - 1 end
  end
  return turns
end

local reply = {}
for _, count in ipairs(readCounts() or {}) do
  if inUse(count) or count.key == KEY and count.period then
    local used, limit, period = limiter.usage(count)
    for _, item in ipairs({int(used), int(limit), period, int(turnsToCome(count.key))}) do table.insert(reply, item) end
  end
end
return reply

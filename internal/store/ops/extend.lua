-- Sets a hold's TTL, higher or lower. It needs a kind, lib/queue.lua and lib/dedupe.lua.
--
-- ARGV   4 the owner
--        5 its weight
--        6 the TTL
-- Reply  the TTL, or NO_HOLD

local holder = {owner = ARGV[4], weight = tonumber(ARGV[5])}
local ttl = tonumber(ARGV[6])

local function extend()
  if not kind.holdLeft(holder) then return NO_HOLD end
  kind.setHold(holder, ttl)
  wakeHead() -- The hold may now end before the head's next heartbeat.
  return ttl
end

return deduplicate(extend)

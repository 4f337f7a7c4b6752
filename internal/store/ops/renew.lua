-- Raises a hold's TTL. It never lowers one, so a late copy is harmless.
--
-- ARGV   3 owner; 4 weight; 5 the TTL, or 0 only to look; 6 the hold count
-- Reply  the TTL that the hold has now, or -1 if the owner has none

local t, ttl = {owner = ARGV[3], weight = tonumber(ARGV[4])}, tonumber(ARGV[5])
local left = store.left(t)
if not left or ttl == 0 then return left or -1 end
ttl = math.max(ttl, left)
store.set(t, ttl, ARGV[6])
return ttl

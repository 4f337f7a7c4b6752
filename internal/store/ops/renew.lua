-- Raises a hold's TTL. It never lowers one, so a late copy is harmless. It needs a kind.
--
-- ARGV   3 the owner
--        4 its weight
--        5 the TTL, or 0 only to read it
--        6 the hold count
-- Reply  the TTL that the hold has now, or NO_HOLD

local holder = {owner = ARGV[3], weight = tonumber(ARGV[4])}
local wantedTTL = tonumber(ARGV[5])
local holdCount = ARGV[6]

local left = kind.holdLeft(holder)
if not left then return NO_HOLD end
if wantedTTL == 0 then return left end
local ttl = math.max(wantedTTL, left)
kind.setHold(holder, ttl, holdCount)
return ttl

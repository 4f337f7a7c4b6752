-- Gives an exclusive hold to another owner. Owners are never reused, so a copy of this request
-- finds the new owner there, or the old one gone.
--
-- ARGV   3 owner; 4 weight; 5 the new owner; 6 the TTL
-- Reply  the TTL that the new owner's hold has, or -1 if neither has one

local from, to = {owner = ARGV[3], weight = 0}, {owner = ARGV[5], weight = 0}
local left = store.left(to)
if left then return left end
if not store.left(from) then return -1 end
store.set(from, tonumber(ARGV[6]))
store.rename(from, to.owner)
if QUEUE then brief() end
return tonumber(ARGV[6])

-- Gives an exclusive hold to another owner. It needs a kind that has renameHold, and lib/queue.lua.
--
-- An owner is never used again. So a copy of this request finds that the new owner has the hold, or
-- that the old owner is gone, and does no harm.
--
-- ARGV   3 the owner
--        4 its weight, which is not used
--        5 the new owner
--        6 the TTL
-- Reply  the TTL that the new owner's hold has; or NO_HOLD, if neither owner has a hold or the new
--        owner has a tombstone

local oldHolder = {owner = ARGV[3], weight = 0}
local newHolder = {owner = ARGV[5], weight = 0}
local ttl = tonumber(ARGV[6])

if markLeft(tombstone(newHolder.owner)) then return NO_HOLD end

local left
if kind.holdLeft(oldHolder) then
  kind.renameHold(oldHolder, newHolder.owner, ttl)
  left = ttl
else
  left = repairHold(newHolder, ttl)
  -- Without a real write, WAIT would have nothing to wait for.
  if left then kind.setHold(newHolder, math.max(left, 1)) end
end

if QUEUE then
  serveQueue()
  wakeHead()
end
return left or NO_HOLD

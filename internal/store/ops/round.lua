-- Reads a latch. It also serves the waiters of a round that ended while no script was running, such as
-- by expiry. It needs kinds/latch.lua and lib/queue.lua.
--
-- ARGV   3 the round to report on, or 0 for the latest
-- Reply  the items of describeRound, in kinds/latch.lua

local round = ARGV[3]

loadLatch()
if latch.rejection then return redis.error_reply(latch.rejection) end
serveQueue()
if unfinished then wakeHead() end
return describeRound(round)

-- Reads a latch, and lets go the waiters of rounds that have ended unseen.
--
-- ARGV   3 the round to report on, or 0 for the latest
-- Reply  see describe in kinds/latch.lua

if observe().refusal then return redis.error_reply(latch.refusal) end
serve()
if unfinished then notifyHead() end
return describe(ARGV[3])

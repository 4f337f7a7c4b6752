-- Reads the clock by which a rate limiter gives turns.
--
-- KEYS   1 the main key, which only chooses the server
-- Reply  the microsecond

return clock()

-- Reads the clock by which a rate limiter gives turns. It needs only lib/prelude.lua.
--
-- KEYS   1 the main key, which only chooses the server
-- Reply  the server's time, in microseconds

return nowMicros()

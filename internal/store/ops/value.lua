-- Reads a counter. It needs kinds/counter.lua.
--
-- Reply  its value as text, which is 0 if the counter is absent

local value, rejection = readNumber('counter')
if rejection then return redis.error_reply(rejection) end
return value or '0'

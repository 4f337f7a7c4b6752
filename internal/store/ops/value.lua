-- Reads a counter. It needs kinds/counter.lua.
--
-- Reply  its value as text, which is 0 if the counter is absent

local value, refusal = readNumber('counter')
if refusal then return redis.error_reply(refusal) end
return value or '0'

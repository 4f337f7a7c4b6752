-- Reads a counter.
--
-- Reply  its value, as text

local value, refusal = read('counter')
if refusal then return redis.error_reply(refusal) end
return value or '0'

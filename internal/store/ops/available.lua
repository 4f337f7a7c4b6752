-- Counts a semaphore's free permits. It needs kinds/semaphore.lua.
--
-- KEYS   only the main key
-- ARGV   3 the caller's limit
-- Reply  the limit minus the permits that are held, which can be negative after the limit was lowered;
--        or the error TRYAGAIN, while more holders have expired than one script removes

local callerLimit = ARGV[3]

local rejection = loadSemaphore(callerLimit)
if rejection then return redis.error_reply(rejection) end
if shares.expiredRemain then return redis.error_reply('TRYAGAIN expired permits are being removed') end
local limit = shares.limit or tonumber(callerLimit)
return limit - shares.used

-- Draws a fencing token for a hold. It needs a kind.
--
-- A token is never less than the server's time in microseconds. So tokens keep rising even if the
-- fence counter has been lost.
--
-- KEYS   last: the fence counter
-- ARGV   3 the owner
--        4 its weight, which is not used
--        5 the fence counter's TTL, or 0 for none
--        6 1 if a fence counter that has no TTL must not get one
-- Reply  the token, or NO_HOLD

local FENCE = KEYS[#KEYS]
local holder = {owner = ARGV[3], weight = 0}
local fenceTTL = ARGV[5]
local staysPermanent = ARGV[6] == '1'

if not kind.holdLeft(holder) then return NO_HOLD end

local lastToken = try('GET', FENCE)
if lastToken == false then lastToken = '0' end
local isToken = lastToken and string.match(lastToken, '^%d+$') and tonumber(lastToken) < 2 ^ 53 - 1
if not isToken then
  return redis.error_reply('INVALID name clash: the fence counter holds something other than a token')
end

local token = math.max(tonumber(lastToken) + 1, nowMicros())
local isPermanent = fenceTTL == '0' or (staysPermanent and call('PTTL', FENCE) == NO_TTL)
if isPermanent then
  call('SET', FENCE, int(token))
else
  call('SET', FENCE, int(token), 'PX', fenceTTL)
end
return token

-- Draws a fencing token for a hold. Counting on from the server's time in microseconds keeps
-- tokens rising even when the counter has been lost.
--
-- KEYS   last: the counter
-- ARGV   3 owner; 4 weight; 5 the counter's TTL, or 0 for none; 6 1 if a counter that has no TTL
--        is to get none
-- Reply  the token, or -1 if the owner has no hold

if not store.left({owner = ARGV[3], weight = 0}) then return -1 end
local counter = KEYS[#KEYS]
local last = try('GET', counter)
if last == nil or last and not (string.match(last, '^%d+$') and tonumber(last) < 2 ^ 53 - 1) then
  return redis.error_reply('INVALID name clash: the fence counter holds something other than a token')
end
local token = math.max(tonumber(last or 0) + 1, clock())
local permanent = ARGV[5] == '0' or ARGV[6] == '1' and call('PTTL', counter) == -1
if permanent then
  call('SET', counter, int(token))
else
  call('SET', counter, int(token), 'PX', ARGV[5])
end
return token

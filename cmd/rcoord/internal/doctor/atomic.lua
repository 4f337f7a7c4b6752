-- Tests whether the server runs scripts one at a time. It increments a counter, reads it many times,
-- and decrements it. The counter is above 1 only while two runs of this script overlap.
--
-- KEYS   1 a scratch key
-- ARGV   1 its TTL
-- Reply  1 if another run of this script overlapped with this one, and otherwise 0

local key = KEYS[1]
local ttl = ARGV[1]

local running = redis.call('incrby', key, 1)
local overlapped = running ~= 1
redis.call('pexpire', key, ttl)
for _ = 1, 50 do
  if overlapped then break end
  overlapped = redis.call('get', key) ~= '1'
end
redis.call('decrby', key, 1)

if overlapped then return 1 end
return 0

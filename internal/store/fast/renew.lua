-- The fast path of ops/renew.lua for the lock. It handles the renewal of an exclusive hold that raises
-- the TTL and does not change the hold count. See fast/step.lua for how fast paths work: 'break' goes
-- on to the general code.
--
-- KEYS, ARGV and the reply are those of ops/renew.lua.

repeat
  local key = KEYS[1]
  local owner = ARGV[3]
  local weight = ARGV[4]
  local ttlText = ARGV[5]
  local holdCount = ARGV[6]
  if weight ~= '0' or ttlText == '0' then break end

  local storedCount = redis.pcall('HGET', key, owner)
  if storedCount ~= holdCount then break end
  local ttl = tonumber(ttlText)
  local left = redis.call('PTTL', key)
  if left >= ttl then break end
  redis.call('PEXPIRE', key, ttlText)
  return ttl
until true

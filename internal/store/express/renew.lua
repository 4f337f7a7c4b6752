-- The renewal of an exclusive hold that raises its TTL. See express/step.lua.

if ARGV[4] == '0' and redis.pcall('HEXISTS', KEYS[1], ARGV[3]) == 1 and redis.call('PTTL', KEYS[1]) < tonumber(ARGV[5]) and ARGV[5] ~= '0' then
  redis.call('PEXPIRE', KEYS[1], ARGV[5])
  redis.call('HSET', KEYS[1], ARGV[3], ARGV[6])
  return tonumber(ARGV[5])
end

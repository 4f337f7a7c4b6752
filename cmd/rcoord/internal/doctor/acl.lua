-- Tries each command that rcoord's scripts use. The ACL is checked before the key's type, so
-- the string that the first one makes turns most of the others into harmless errors.
--
-- KEYS   1 a scratch key
-- ARGV   1 its TTL, in case it cannot be deleted
-- Reply  the commands that were refused

local key, ttl = KEYS[1], ARGV[1]
local refused = {}
for _, command in ipairs({
  {'set', key, 'x', 'PX', ttl}, {'get', key}, {'exists', key}, {'type', key}, {'pttl', key},
  {'decr', key}, {'decrby', key, 1}, {'incrby', key, 1}, {'sadd', key, 'x'},
  {'hset', key, 'x', 1}, {'hget', key, 'x'}, {'hmget', key, 'x'}, {'hexists', key, 'x'},
  {'hlen', key}, {'hrandfield', key}, {'hdel', key, 'x'},
  {'zadd', key, 1, 'x'}, {'zscore', key, 'x'}, {'zmscore', key, 'x'}, {'zrange', key, 0, 0},
  {'zrangebyscore', key, 0, 0}, {'zrem', key, 'x'}, {'zremrangebyscore', key, 0, 0},
  {'time'}, {'persist', key .. ':absent'}, {'pexpireat', key .. ':absent', 1}, {'pexpire', key, ttl}, {'del', key},
}) do
  local reply = redis.pcall(unpack(command))
  local err = type(reply) == 'table' and reply.err or ''
  -- The wording differs between versions.
  for _, sign in ipairs({'NOPERM', 'ACL', "can't run this command", 'Unknown'}) do
    if string.find(err, sign, 1, true) then
      refused[#refused + 1] = command[1]
      break
    end
  end
end
return refused

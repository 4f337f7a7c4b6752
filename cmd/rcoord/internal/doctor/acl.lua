-- Tries each command that rcoord's scripts use. The first commands make the scratch key a string.
-- Redis checks the ACL before the key's type, so most of the others then fail with a harmless error.
--
-- KEYS   1 a scratch key
--        2 another scratch key, which stays absent
-- ARGV   1 the first key's TTL, in case it cannot be deleted
-- Reply  two lists: the commands that the user may not run, and the commands that the server lacks

local key = KEYS[1]
local absent = KEYS[2]
local ttl = ARGV[1]

local commands = {
  {'mset', key, 'x'},
  {'set', key, 'x', 'PX', ttl},
  {'get', key},
  {'exists', key},
  {'type', key},
  {'pttl', key},
  {'decr', key},
  {'decrby', key, 1},
  {'incrby', key, 1},
  {'sadd', key, 'x'},
  {'sismember', key, 'x'},
  {'hset', key, 'x', 1},
  {'hget', key, 'x'},
  {'hmget', key, 'x'},
  {'hexists', key, 'x'},
  {'hlen', key},
  {'hrandfield', key},
  {'hdel', key, 'x'},
  {'zadd', key, 1, 'x'},
  {'zscore', key, 'x'},
  {'zmscore', key, 'x'},
  {'zrange', key, 0, 0},
  {'zcard', key},
  {'zcount', key, 0, 0},
  {'zrangebyscore', key, 0, 0},
  {'zrem', key, 'x'},
  {'zremrangebyscore', key, 0, 0},
  {'zremrangebyrank', key, 0, 0},
  {'time'},
  {'rename', absent, absent},
  {'persist', absent},
  {'pexpireat', absent, 1},
  {'pexpire', key, ttl},
  {'del', key},
}

local forbidden = {}
local unknown = {}
for _, command in ipairs(commands) do
  local name = command[1]
  local reply = redis.pcall(unpack(command))
  local err = type(reply) == 'table' and reply.err
  if err then
    -- The wording differs between versions.
    if err:find('NOPERM') or err:find('ACL') or err:find("can't run this command") then
      table.insert(forbidden, name)
    elseif err:find('[Uu]nknown') or err:find('not allowed') or err:find('not supported') then
      table.insert(unknown, name)
    end
  end
end
return {forbidden, unknown}

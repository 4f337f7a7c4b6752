-- The lock's commonest releases: no stranger is about, and either nobody waits or a live
-- exclusive ticket is next. See express/step.lua. If it falls through with dropped set, the hold
-- has ended and only settling remains.

local dropped
if KEYS[4] and ARGV[4] == '0' then
  local call, safely, key, queue, alive, marks = redis.call, redis.pcall, KEYS[1], KEYS[2], KEYS[3], KEYS[4]
  dropped = safely('HDEL', key, ARGV[3]) == 1
  local found = dropped and call('EXISTS', queue, key, key, marks, marks) -- 1 if only the queue
  local sharded = ARGV[2] == 's'
  local channel = string.find(key, '{', 1, true) and 'redisson_lock__channel:' .. key or 'redisson_lock__channel:{' .. key .. '}'
  if found and found <= 1 and (safely('PUBSUB', 'NUMSUB', channel)[2] or 0) == 0
    and not (sharded and (safely('PUBSUB', 'SHARDNUMSUB', channel)[2] or 0) > 0) then
    if found == 0 then
      safely(sharded and 'SPUBLISH' or 'PUBLISH', channel, '0') -- For subscribers on other nodes.
      return 0
    end
    local heads = call('ZRANGE', queue, '0', '1')
    local ttl, length, rest = string.match(heads[1], '^(%d+) 0 0 (%d+) (.*)$')
    local inbox = ttl and tonumber(ttl) >= 3000 and string.sub(rest, 1, tonumber(length))
    local time = inbox and call('TIME')
    local clock = time and time[1] * 1000000 + time[2]
    if clock and tonumber(call('ZSCORE', alive, inbox) or 0) * 1000 > clock then
      local owner = string.sub(rest, #inbox + 1)
      call('HSET', key, owner, '1')
      call('PEXPIRE', key, '3000')
      safely(string.sub(inbox, 1, 1) == 's' and 'SPUBLISH' or 'PUBLISH', string.sub(inbox, 2),
        string.format('g %s 3000 %d', string.match(owner, ':(%d+):'), clock))
      if heads[2] then call('ZREM', queue, heads[1]) else call('DEL', queue, alive) end
      return 0
    end
  end
end

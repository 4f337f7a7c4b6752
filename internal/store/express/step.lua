-- The lock's commonest steps: one exclusive ticket finds the name unused, or joins the queue
-- behind one of our holders. Defining the general script's functions costs Redis more than all
-- the commands here, so this comes before them. It leaves the same state as ops/step.lua would,
-- and falls through to it, having written nothing, in every other case.
--
-- Reply  as ops/step.lua, or the bare TTL of a grant

if #ARGV == 8 and ARGV[7] == '0' and (ARGV[4] == 'j' or ARGV[4] == 't') then
  local call, key, queue, alive, marks = redis.call, KEYS[1], KEYS[2], KEYS[3], KEYS[4]
  local inbox, owner, ttl = ARGV[3], ARGV[5], ARGV[6]
  local found = call('EXISTS', key, queue, marks, marks, marks) -- 3 or more if there are marks
  if found == 0 then
    call('HSET', key, owner, '1')
    call('PEXPIRE', key, ttl)
    return tonumber(ttl)
  end
  local holder = found < 3 and ARGV[4] == 'j' and redis.pcall('HRANDFIELD', key)
  local left = type(holder) == 'string' and holder ~= owner and string.find(holder, '^:%d+:', 37) and call('PTTL', key)
  if left and left >= 0 then
    local time = call('TIME')
    local clock = time[1] * 1000000 + time[2]
    local now = math.floor(clock / 1000)
    local tail = found == 2 and call('ZRANGE', queue, '-1', '-1', 'WITHSCORES')[2] or 0
    call('ZADD', queue, 'NX', string.format('%d', tail + 1), string.format('%s 0 0 %d ', ttl, #inbox) .. inbox .. owner)
    call('PEXPIRE', queue, '12000')
    if call('ZADD', alive, string.format('%d', now + 3000), inbox) == 1 then
      call('ZREMRANGEBYSCORE', alive, '-inf', string.format('%d', now))
    end
    call('PEXPIRE', alive, '12000')
    return {clock, left, 0, 0, -1}
  end
end

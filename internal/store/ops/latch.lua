-- Changes a latch. Runs once.
--
-- ARGV   4 set, down, done, abort or delete; 5 the count, participant or reason; 6 for set,
--        the TTL or 0
-- Reply  1 if it changed the latch, else 0

local function change(verb, operand)
  local running = latch.count and not latch.outcome
  if verb == 'set' then
    if running then return 0 end
    local deadline = ARGV[6] == '0' and 0 or now() + tonumber(ARGV[6])
    call('SET', KEY, operand)
    if deadline > 0 then call('PEXPIREAT', KEY, int(deadline)) end
    latch.count = operand
    begin(deadline)
    announce(CHANNEL, '1')
  elseif verb == 'delete' then
    if latch.round then call('HSET', META, 'cleared', '1') end
    if not latch.count then return 0 end
    call('DEL', KEY)
    if running then finish('deleted') end
    announce(CHANNEL, '1')
  elseif not running then
    return 0
  elseif verb == 'abort' then
    -- The count stays for a while: to Java, a latch without a key is an open one.
    call('PEXPIRE', KEY, int(DAY))
    finish('aborted:' .. operand)
  elseif verb == 'done' and call('SADD', DONE, operand) == 0 then
    return 0
  elseif tonumber(latch.count) > 1 then
    latch.count = int(call('DECR', KEY))
    keep()
  else
    call('DEL', KEY)
    finish('zero')
    announce(CHANNEL, '0')
  end
  return 1
end

return once(function()
  if observe().refusal then return redis.error_reply(latch.refusal) end
  local changed = change(ARGV[4], ARGV[5])
  serve()
  return changed
end)

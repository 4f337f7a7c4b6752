-- Changes a counter. Runs once.
--
-- ARGV   4 set (if absent), add or drain; 5 the number
-- Reply  as text: for set 1 or 0, for add the new value, for drain what it took

return once(function()
  local verb, n = ARGV[4], ARGV[5]
  local value, refusal = read('counter')
  if refusal then return redis.error_reply(refusal) end
  local reply
  if verb == 'set' then
    if value then return '0' end
    call('SET', KEY, n)
    reply = '1'
  elseif verb == 'add' then
    if math.abs(tonumber(value or 0) + tonumber(n)) >= 2 ^ 53 then
      return redis.error_reply('INVALID n would take the counter beyond 2^53-1')
    end
    -- Expiry first: a server at maxmemory then allows a release.
    if value then call('PEXPIRE', META, int(MONTH)) end
    reply = int(call('INCRBY', KEY, n))
  else
    if tonumber(value or 0) <= 0 then return '0' end
    call('DECRBY', KEY, value)
    reply = value
  end
  changed()
  settle()
  return reply
end)

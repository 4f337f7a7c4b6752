-- Sets a semaphore's limit for all clients. Runs once, so that a late copy cannot undo the next.
--
-- ARGV   4 the limit
-- Reply  0

return once(function()
  if not shares.open(SEMAPHORE) then return redis.error_reply(clash('a semaphore')) end
  shares.make(SEMAPHORE)
  shares.limit, shares.fixed = tonumber(ARGV[4]), true
  call('ZADD', KEY, int(-shares.limit), 'set-limit')
  call('ZREM', KEY, 'limit')
  call('PERSIST', KEY)
  settle()
  return 0
end)

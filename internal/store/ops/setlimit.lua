-- Sets a semaphore's limit for all clients, and serves the waiters that now fit. It needs
-- kinds/semaphore.lua and lib/queue.lua; and lib/dedupe.lua, so that a late copy cannot undo the next
-- SetLimit.
--
-- ARGV   4 the limit
-- Reply  0

local limit = tonumber(ARGV[4])

local function setLimit()
  local loaded = shares.load(SEMAPHORE_MARKER)
  if not loaded then return redis.error_reply(nameClash('a semaphore')) end
  shares.markerScore = shares.markerScore or int(-nowMicros())
  shares.limit = limit
  shares.hasSetLimit = true
  call('ZADD', KEY, shares.markerScore, SEMAPHORE_MARKER, int(-limit), 'set-limit')
  call('PERSIST', KEY)
  call('ZREM', KEY, 'limit')
  serveAfterRelease()
  return 0
end

return deduplicate(setLimit)

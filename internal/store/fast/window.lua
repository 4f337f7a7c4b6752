-- The commonest call of a window limiter: the name has no other limiter and no waiter, and there is
-- room for twice the units. This leaves the same state as ops/take.lua, and falls through to it in
-- every other case. It comes before the prelude, whose functions cost as much as the work here.

do
  -- These are the same as in the general code.
  local BOOKS = 5
  local WRAP = 4503599627370496
  local EXACT = 1000
  local GRACE = 50
  local BATCH = 1000

  local call, format = redis.call, string.format
  local key, period = KEYS[1], ARGV[7]
  local units, limit, per = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(period)

  local last = redis.pcall('ZRANGE', key, '-1', '-1', 'WITHSCORES')
  local isSet = type(last) == 'table' and not last.err
  local applies = isSet and ARGV[3] ~= '-1' and #KEYS > 1 and call('EXISTS', unpack(KEYS, 2)) == 0
  local lastStart, lastUnits, lastPeriod
  if applies and last[1] then
    lastStart, lastUnits, lastPeriod = string.match(last[1], '^(%d+) (%d+) %+(%d+) $')
    local books = call('ZMSCORE', key, 'limit', 'span')
    applies = lastPeriod == period and tonumber(books[1] or 0) == -limit and tonumber(books[2] or 0) == -per
  end

  if applies then
    local time = call('TIME')
    local now = tonumber(time[1]) * 1000000 + tonumber(time[2])
    local start, entryUnits, at = 0, units, now
    local used, old, merges = 0, 0, false
    if last[1] then
      local lastAt = tonumber(last[2])
      local total = tonumber(lastStart) + tonumber(lastUnits)
      old = call('ZCOUNT', key, '0', format('%.0f', now - per))
      if lastAt + per > now then
        local rank = format('%d', BOOKS + old)
        used = (total - tonumber(string.match(call('ZRANGE', key, rank, rank)[1], '^%d+'))) % WRAP
      end
      local grain = limit > EXACT and math.ceil(per / EXACT) or 1
      merges = math.floor(lastAt / grain) >= math.floor(now / grain)
      if merges then
        start = tonumber(lastStart)
        entryUnits = tonumber(lastUnits) + units
        at = math.max(now, lastAt)
      else
        start = total % WRAP
      end
    end

    if used + 2 * units <= limit then
      local member = format('%.0f %013.0f +%s ', start, entryUnits, period)
      local score, spanUntil = format('%.0f', at), format('%.0f', -(at + per))
      if last[1] then
        call('ZADD', key, score, member, spanUntil, 'span-until', '-1', 'next-span')
      else
        call('ZADD', key, score, member, spanUntil, 'span-until', '-1', 'next-span',
          '-' .. ARGV[6], 'limit', '-' .. period, 'span', format('%.0f', -now), 'rcoord:rate')
      end
      if merges then call('ZREM', key, last[1]) end
      if old > 0 then call('ZREMRANGEBYRANK', key, format('%d', BOOKS), format('%d', BOOKS + math.min(old, BATCH) - 1)) end
      call('PEXPIREAT', key, format('%.0f', math.floor((at + per) / 1000) + GRACE))
      return {1, 0, 0, at + per - now, limit - used - units, '', 0, now}
    end
  end
end

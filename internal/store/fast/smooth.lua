-- The commonest call of a smooth limiter: the name has no other limiter and no waiter, and the units
-- are there now. This leaves the same state as ops/take.lua, and falls through to it in every other
-- case. It comes before the prelude, whose functions cost more than all the work here.

do
  local call, format = redis.call, string.format
  local key, terms = KEYS[1], ARGV[6]
  local last = redis.pcall('ZRANGE', key, '-1', '-1', 'WITHSCORES')
  local full, part, storedTerms
  local isSet = type(last) == 'table' and not last.err
  if isSet and last[1] then
    full, part, storedTerms = string.match(last[1], '^(%d+) (%d+) (%S+) 0 %+ $')
  elseif isSet then
    full, part, storedTerms = 0, 0, terms
  end

  local givesBack = ARGV[3] == '-1'
  if storedTerms == terms and not givesBack and #KEYS > 1 and call('EXISTS', unpack(KEYS, 2)) == 0 then
    local time = call('TIME')
    local now = tonumber(time[1]) * 1000000 + tonumber(time[2])
    local parts = tonumber(ARGV[7])
    local cost, costPart = tonumber(ARGV[8]), tonumber(ARGV[9])
    local burst, burstPart = tonumber(ARGV[10]), tonumber(ARGV[11])

    local function spend(whole, rest)
      whole, rest = whole + cost, rest + costPart
      if rest >= parts then whole, rest = whole + 1, rest - parts end
      return whole, rest, whole - burst + (rest > burstPart and 1 or 0)
    end

    full, part = tonumber(full), tonumber(part)
    if full < now then full, part = now, 0 end
    local spent, spentPart, turn = spend(full, part)
    if turn <= now then
      local state = format('%.0f %.0f %s 0 + ', spent, spentPart, terms)
      if last[1] then
        call('ZADD', key, format('%.0f', math.max(now, tonumber(last[2]) + 1)), state)
        call('ZREM', key, last[1])
      else
        call('ZADD', key, format('%.0f', -now), 'rcoord:rate', format('%.0f', now), state)
      end
      call('PEXPIREAT', key, format('%.0f', math.floor(spent / 1000) + 50)) -- GRACE, in lib/counts.lua
      local _, _, nextTurn = spend(spent, spentPart)
      return {1, 0, math.max(nextTurn - now, 0), spent - now, spentPart, '', 0, now}
    end
  end
end

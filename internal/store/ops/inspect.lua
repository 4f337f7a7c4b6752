-- Describes whatever is at a name, without changing it. It reads the first BATCH tickets of a
-- queue; later ones count as live if any client is, and as other clients'.
--
-- KEYS   after the lock's own: the queue and the waiting clients of each other kind
-- ARGV   3 the calling client's id; 4 1 if a string may be a lapsing timestamp
-- Reply  kind; holder; TTL, or -1; value; limit; how many hold; live tickets; and those before
--        the caller's first, or -1 if it has none

local kind, holder, ttl, value, limit, holders = call('TYPE', KEY).ok, '', call('PTTL', KEY), '0', 0, 0
local LATER = '(' .. int(now())

local function weigh(from, to)
  local sum = 0
  for _, member in ipairs(call('ZRANGEBYSCORE', KEY, from, to, 'LIMIT', '0', BATCH)) do
    sum = sum + tonumber(string.match(member, '^%d+'))
  end
  return sum
end

if kind == 'hash' then
  kind, holder, holders = 'lock', call('HRANDFIELD', KEY), 1
elseif kind == 'string' then
  local text = call('GET', KEY)
  local whose, owner = kindOf(text)
  if whose and not owner then
    kind, value = whose, text
  else
    holder, holders = owner or text, 1
    local digits = ARGV[4] == '1' and (string.match(text, '^(%d+)$') or string.match(text, '^(%d+):'))
    if digits and #digits == 13 then
      ttl = tonumber(digits) - now()
      if ttl < 0 then kind, holder, holders = 'none', '', 0 end
    end
  end
elseif kind == 'zset' and call('ZSCORE', KEY, 'rcoord:once') then
  kind = 'once'
  if call('ZCARD', KEY) == 2 then holder, holders = call('ZRANGE', KEY, '1', '1')[1], 1 end
elseif kind == 'zset' and call('ZSCORE', KEY, 'rcoord:rate') then
  kind = call('ZSCORE', KEY, 'span') and 'window limiter' or 'rate limiter' -- ops/usage.lua tells the rest.
elseif kind == 'zset' then
  local scores = call('ZMSCORE', KEY, 'rcoord:semaphore', 'rcoord:readers', 'limit', 'set-limit', 'used')
  if scores[1] or scores[2] then
    kind, limit, ttl = scores[1] and 'semaphore' or 'readers', -tonumber(scores[4] or scores[3] or 0), 0
    holders = call('ZCOUNT', KEY, LATER, '+inf')
    -- Too high only if there are more than BATCH both of live holders and of expired ones.
    value = int(holders <= BATCH and weigh(LATER, '+inf') or -tonumber(scores[5]) - weigh('(0', int(now())))
    if holders > 0 then
      local last = call('ZRANGE', KEY, '-1', '-1', 'WITHSCORES')
      holder, ttl = string.match(last[1], '^%d+:(.*)$'), tonumber(last[2]) - now()
    elseif kind == 'readers' then
      kind = 'none'
    end
  end
end

local waiters, ahead = 0, -1
for _, i in ipairs({2, 6, 8, 10, 12}) do
  local queue, clients, live = KEYS[i], KEYS[i + 1], {}
  if call('ZCOUNT', clients, LATER, '+inf') > 0 then
    for _, member in ipairs(call('ZRANGE', queue, '0', BATCH - 1)) do
      local t = decode(member)
      if live[t.inbox] == nil then live[t.inbox] = tonumber(call('ZSCORE', clients, t.inbox) or 0) > now() end
      if live[t.inbox] then
        if ahead < 0 and string.sub(t.owner, 1, 36) == ARGV[3] then ahead = waiters end
        waiters = waiters + 1
      end
    end
    waiters = waiters + math.max(call('ZCARD', queue) - BATCH, 0)
  end
end

return {kind, holder, int(kind == 'none' and 0 or ttl), value, int(limit), int(holders), int(waiters), int(ahead)}

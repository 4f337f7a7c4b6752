-- Describes whatever is at a name, without changing it.
--
-- KEYS   after the lock's own: the queue and the waiting clients of each other kind
-- ARGV   3 the calling client's id; 4 1 if a string may be a lapsing timestamp
-- Reply  kind; holder; TTL, or -1; value; limit; how many hold; live tickets; and those before
--        the caller's first, or -1 if it has none

local kind, holder, ttl, value, limit, holders = call('TYPE', KEY).ok, '', call('PTTL', KEY), '0', 0, 0

if kind == 'hash' then
  kind, holder, holders = 'lock', call('HRANDFIELD', KEY), 1
elseif kind == 'string' then
  local text, meta = call('GET', KEY), call('HMGET', META, 'kind', 'value', 'owner', 'round')
  if meta[1] == 'counter' or meta[1] == 'latch' then
    kind, value = meta[1], string.match(text, '^-?%d+$') or '0'
  else
    kind, holder, holders = 'string', meta[2] == text and meta[3] or text, 1
    local digits = ARGV[4] == '1' and (string.match(text, '^(%d+)$') or string.match(text, '^(%d+):'))
    if digits and #digits == 13 then
      ttl = tonumber(digits) - now()
      if ttl < 0 then kind, holder, holders = 'none', '', 0 end
    end
  end
elseif kind == 'zset' then
  local scores = call('ZMSCORE', KEY, 'rcoord:semaphore', 'rcoord:readers', 'limit', 'set-limit')
  if scores[1] or scores[2] then
    kind, limit, ttl = scores[1] and 'semaphore' or 'readers', -tonumber(scores[4] or scores[3] or 0), 0
    local used, live = 0, call('ZRANGEBYSCORE', KEY, '(' .. int(now()), '+inf', 'WITHSCORES')
    for i = 1, #live, 2 do
      local weight, owner = string.match(live[i], '^(%d+):(.*)$')
      used, holders, holder, ttl = used + tonumber(weight), holders + 1, owner, tonumber(live[i + 1]) - now()
    end
    value = int(used)
    if kind == 'readers' and holders == 0 then kind = 'none' end
  end
end

local waiters, ahead = 0, -1
for _, i in ipairs({2, 6, 8, 10}) do
  local live = {}
  for _, inbox in ipairs(call('ZRANGEBYSCORE', KEYS[i + 1], '(' .. int(now()), '+inf')) do live[inbox] = true end
  for _, member in ipairs(call('ZRANGE', KEYS[i], '0', '-1')) do
    local t = decode(member)
    if live[t.inbox] then
      if ahead < 0 and string.sub(t.owner, 1, 36) == ARGV[3] then ahead = waiters end
      waiters = waiters + 1
    end
  end
end

return {kind, holder, int(kind == 'none' and 0 or ttl), value, int(limit), int(holders), int(waiters), int(ahead)}

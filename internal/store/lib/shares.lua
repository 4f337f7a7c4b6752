-- Holders that share the main key, each with a weight and an expiry of its own. They live in
-- one sorted set, so that a renewal needs one key:
--
--   <weight>:<owner>    its expiry, in ms
--   rcoord:semaphore    or rcoord:readers: minus the time at which the set was made
--   used                minus the sum of the weights
--   limit               minus a semaphore's limit, as its first holder had it
--   set-limit           or as SetLimit set it; the key then has no TTL

local shares = {}

local function share(t) return int(t.weight) .. ':' .. t.owner end

-- use records the sum of the weights. It may delete the key, which on a node whose slot is
-- migrating must then not be touched again.
function shares.use(used)
  shares.used = used
  if used > 0 or shares.fixed then
    call('ZADD', KEY, int(-used), 'used')
  else
    call('DEL', KEY)
    shares.made, shares.limit = false, nil
  end
end

-- open reads the set and drops the holders that have expired. It answers false if the key
-- holds something else.
function shares.open(marker)
  if shares.used then return true end
  local scores = try('ZMSCORE', KEY, marker, 'used', 'limit', 'set-limit')
  if not scores or not scores[1] and call('EXISTS', KEY) == 1 then return false end
  local limit = scores[4] or scores[3]
  shares.made, shares.fixed, shares.limit = scores[1], scores[4], limit and -tonumber(limit) or nil
  shares.used = -tonumber(scores[2] or 0)
  if shares.used > 0 then
    local used = shares.used
    for _, member in ipairs(call('ZRANGEBYSCORE', KEY, '(0', int(now()))) do
      call('ZREM', KEY, member)
      used = used - tonumber(string.match(member, '^%d+'))
    end
    if used < shares.used then shares.use(used) end
  end
  return true
end

function shares.make(marker)
  if not shares.made then call('ZADD', KEY, int(-clock()), marker) end
  shares.made = true
end

function shares.left(t)
  local expiry = try('ZSCORE', KEY, share(t))
  if expiry and tonumber(expiry) > now() then return tonumber(expiry) - now() end
end

function shares.set(t, ms)
  -- A write that frees memory comes first, so that a server at maxmemory allows the rest.
  call('ZREM', KEY, '')
  call('ZADD', KEY, int(now() + ms), share(t))
  if not call('ZSCORE', KEY, 'set-limit') then outlast(KEY, ms + 1) end
end

function shares.add(marker, t, ms)
  shares.make(marker)
  shares.set(t, ms)
  shares.use((shares.used or 0) + t.weight)
end

function shares.drop(marker, t)
  if not shares.left(t) or not shares.open(marker) then return false end
  call('ZREM', KEY, share(t))
  shares.use(shares.used - t.weight)
  return true
end

-- soonest answers the ms until the first holder expires, or -1.
function shares.soonest()
  local expiry = call('ZRANGEBYSCORE', KEY, '(0', '+inf', 'WITHSCORES', 'LIMIT', '0', '1')[2]
  return expiry and math.max(tonumber(expiry) - now(), 0) or -1
end

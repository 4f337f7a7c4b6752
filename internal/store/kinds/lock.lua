-- The lock. A ticket of weight 0 wants it alone, and gets Redisson's hash: the owner as the
-- field, the hold count as its value, the lease as the TTL. Any other is a reader.

local READERS = 'rcoord:readers'

-- look answers what the key holds: none, readers, or a Redis type.
local form
local function look()
  if not form then
    form = call('TYPE', KEY).ok
    if form == 'zset' and shares.open(READERS) then form = shares.used > 0 and 'readers' or 'none' end
  end
  return form
end

local granted -- the TTL of the hash that this script made

function store.left(t)
  if t.weight > 0 then return shares.left(t) end
  if try('HEXISTS', KEY, t.owner) == 1 then return math.max(call('PTTL', KEY), 0) end
end

function store.set(t, ms, holds)
  if t.weight > 0 then return shares.set(t, ms) end
  call('PEXPIRE', KEY, int(ms))
  if holds then call('HSET', KEY, t.owner, holds) end
end

function store.rename(t, to)
  call('HSET', KEY, to, '1')
  call('HDEL', KEY, t.owner)
end

function store.drop(t)
  form = nil
  if t.weight > 0 then return shares.drop(READERS, t) end
  return try('HDEL', KEY, t.owner) == 1
end

function store.full() return look() == 'hash' or form == 'string' end

function store.vet()
  if not store.full() and form ~= 'none' and form ~= 'readers' then return clash('a lock') end
end

function store.admit(t, ms)
  if look() ~= 'none' and (form ~= 'readers' or t.weight == 0) then return false end
  if not t.trying and gap() > 0 then return false end
  if t.weight > 0 then
    shares.add(READERS, t, ms)
    form = 'readers'
  else
    call('HSET', KEY, t.owner, '1')
    call('PEXPIRE', KEY, int(ms))
    form, granted = 'hash', ms
  end
  return true
end

function store.outlook()
  if granted then return granted, 0 end
  if look() == 'readers' then return gap() > 0 and gap() or shares.soonest(), 0 end
  local ttl = call('PTTL', KEY)
  if form == 'hash' and ours(call('HRANDFIELD', KEY)) then return ttl, ttl == -1 and 2 or 0 end
  if gap() > 0 then return gap(), 1, true end
  if form == 'none' then return -1, 0 end
  return ttl, ttl == -1 and 2 or 1
end

-- Java's waiters show as subscribers. They need about three times as long for a hold.
function store.released()
  if count('NUMSUB', CHANNEL) > 0 or MODE == 's' and count('SHARDNUMSUB', CHANNEL) > 0 or marked('poller') then
    if look() == 'none' and not marked('stretch') then standBack(60, 20) end
  end
end

function store.settled()
  if not QUEUE or look() == 'none' then announce(CHANNEL, '0') end
end

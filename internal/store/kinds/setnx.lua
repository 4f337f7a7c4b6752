-- The lock as a plain string, beside hand-rolled code. The value is the owner; or, if STAMPED,
-- the expiry in epoch ms, with the owner of that very value in the meta hash.

store.unqueued = true

-- stamp answers the expiry in a value such as 1798000000000 or 1798000000000:id. A shorter
-- number is someone's data, and not a lock that lapsed long ago.
local function stamp(value)
  local digits = STAMPED and value and (string.match(value, '^(%d+)$') or string.match(value, '^(%d+):'))
  return digits and #digits == 13 and tonumber(digits) or nil
end

local function owner(value)
  if not STAMPED or not value then return value end
  local meta = call('HMGET', META, 'value', 'owner')
  return meta[1] == value and meta[2] or value
end

local function write(to, ms)
  local value = to
  if STAMPED then
    value = int(now() + ms)
    call('HSET', META, 'kind', 'lock', 'value', value, 'owner', to)
    call('PEXPIRE', META, int(ms))
  end
  call('SET', KEY, value, 'PX', int(ms))
end

function store.left(t)
  local value = try('GET', KEY)
  if owner(value) ~= t.owner then return nil end
  if not STAMPED then return math.max(call('PTTL', KEY), 0) end
  if stamp(value) > now() then return stamp(value) - now() end
end

function store.set(t, ms)
  call('PEXPIRE', KEY, int(ms))
  if STAMPED then write(t.owner, ms) end
end

function store.rename(t, to) write(to, math.max(store.left(t), 1)) end

function store.drop(t)
  if not store.left(t) then return false end
  call('DEL', KEY)
  if STAMPED then call('DEL', META) end
  return true
end

function store.vet()
  local form = call('TYPE', KEY).ok
  if form == 'none' or form == 'string' or form == 'hash' then return nil end
  if form ~= 'zset' or not call('ZSCORE', KEY, 'rcoord:readers') then return clash('a lock') end
end

function store.admit(t, ms)
  local value = try('GET', KEY)
  local free = value == false or stamp(value) and stamp(value) < now()
  if not free or not t.trying and gap() > 0 then return false end
  write(t.owner, ms)
  return true
end

function store.refused()
  local value = try('GET', KEY)
  if value == false then return end
  mark('poller', 2000)
  local holder = value and owner(value) or try('HRANDFIELD', KEY) -- Readers have neither, and are ours.
  if holder and not ours(holder) then mark('stranger', 5000) end
end

function store.outlook()
  if gap() > 0 then return gap(), 1, true end
  local ttl, expiry = call('PTTL', KEY), stamp(try('GET', KEY))
  if expiry then return math.max(expiry + 1 - now(), 0), 1 end
  return math.max(ttl, -1), ttl == -1 and 2 or 1
end

-- Pollers cannot be seen until they win. A short gap lets them; once they have, they get gaps
-- long enough for those that retry only a few times a second.
function store.released()
  if marked('stretch') then return end
  if marked('stranger') then
    standBack(200, 250)
  elseif marked('poller') then
    standBack(15, 100)
  end
end

function store.settled() announce(CHANNEL, '0') end

-- The lock. This file fills in kind (see lib/prelude.lua), and needs lib/shares.lua and lib/yield.lua.
--
-- A ticket of weight 0 wants the lock alone. The main key is then Redisson's hash: the field is the
-- owner, its value is the hold count, and the key's TTL is the lease. Any other ticket is a reader,
-- and the main key is then the sorted set of lib/shares.lua.
--
-- Fields that others put in the hash are left alone. They count as a foreign holder until it expires.

local cachedContents -- nil if it is not known

-- lockContents is keyContents, read only once.
local function lockContents()
  cachedContents = cachedContents or keyContents()
  return cachedContents
end

local grantedTTL -- the TTL of the exclusive hold that this script has granted, if any

function kind.holdLeft(ticket)
  if ticket.weight > 0 then return shares.holdLeft(ticket) end
  if try('HEXISTS', KEY, ticket.owner) ~= 1 then return nil end
  local ttl = call('PTTL', KEY)
  return math.max(ttl, 0), ttl == NO_TTL
end

local function writeOwner(owner, holdCount)
  -- This does what passMaxmemory does, in a script that may have only the main key.
  call('HDEL', KEY, 'rcoord:none')
  call('HSET', KEY, owner, holdCount)
end

function kind.setHold(ticket, ms, holdCount)
  if ticket.weight > 0 then
    shares.setHold(ticket, ms)
    return
  end
  if holdCount then writeOwner(ticket.owner, holdCount) end
  call('PEXPIRE', KEY, int(ms))
end

-- The old owner is removed last, so that a copy of an aborted rename does it again. Before that copy
-- comes, the hold could be renamed to a third owner. So a rename first removes any other owner of
-- ours, which an aborted rename must have left.
function kind.renameHold(ticket, newOwner, ms)
  for _, field in ipairs(call('HRANDFIELD', KEY, '16')) do
    local isLeftOver = field ~= ticket.owner and field ~= newOwner and isOurOwner(field)
    if isLeftOver then call('HDEL', KEY, field) end
  end
  writeOwner(newOwner, '1')
  call('PEXPIRE', KEY, int(ms))
  call('HDEL', KEY, ticket.owner)
end

function kind.dropHold(ticket)
  cachedContents = nil
  if ticket.weight > 0 then return shares.dropHold(READERS_MARKER, ticket) end
  local removed = try('HDEL', KEY, ticket.owner)
  return removed == 1
end

-- A string is the hold of a NewSetNX lock, or of hand-written code.
function kind.isFull()
  local contents = lockContents()
  return contents == 'hash' or contents == 'string'
end

function kind.rejection()
  local contents = lockContents()
  if kind.isFull() or contents == 'none' or contents == 'readers' then return nil end
  return nameClash('a lock')
end

function kind.admit(ticket, ms)
  local contents = lockContents()
  local isReader = ticket.weight > 0
  local fits = contents == 'none' or (contents == 'readers' and isReader)
  if not fits then return false end
  if not ticket.trying and gapLeft() > 0 then return false end

  if isReader then
    shares.add(READERS_MARKER, ticket, ms)
    cachedContents = 'readers'
    return true
  end
  -- If a step is aborted while it serves the queue, its copy must finish the grant. The fast path
  -- would not do that, and this mark keeps the copy off it.
  local stepServesQueue = kind.callerInbox and not ticket.verb
  if stepServesQueue then setMark('granting', 1000) end
  call('HSET', KEY, ticket.owner, '1')
  call('PEXPIRE', KEY, int(ms))
  cachedContents = 'hash'
  grantedTTL = ms
  return true
end

function kind.nextChange()
  if grantedTTL then return grantedTTL, BLOCKER_OURS end
  local contents = lockContents()
  if contents == 'readers' then
    if gapLeft() > 0 then return gapLeft(), BLOCKER_OURS end
    return shares.nextExpiry(), BLOCKER_OURS
  end
  if contents == 'none' then
    if gapLeft() > 0 then return gapLeft(), BLOCKER_FOREIGN, true, true end
    return NEVER, BLOCKER_OURS
  end

  local ttl = call('PTTL', KEY)
  local heldByUs = contents == 'hash' and isOurOwner(call('HRANDFIELD', KEY) or '')
  if not heldByUs and gapLeft() > 0 then return gapLeft(), BLOCKER_FOREIGN, true, false end
  if ttl == NO_TTL then return NEVER, BLOCKER_NO_TTL end
  if heldByUs then return ttl, BLOCKER_OURS end
  if ttl == NO_KEY then return 0, BLOCKER_FOREIGN end
  return ttl, BLOCKER_FOREIGN
end

-- Java's waiters show as subscribers. They need about three times as long as ours for each hold, so
-- the gap is three times as long as the time that we keep.
function kind.beforeServing()
  if lockContents() ~= 'none' then return end
  local othersWait = hasSubscribers(LOCK_CHANNEL) or markLeft('poller')
  if othersWait and not markLeft('stretch') then startGap(60, 20) end
end

function kind.announceRelease(keyUnreachable)
  if keyUnreachable or lockContents() == 'none' then announce(LOCK_CHANNEL, '0') end
end

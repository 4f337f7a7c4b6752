-- The semaphore. This file fills in kind (see lib/prelude.lua), and needs lib/shares.lua, which
-- describes the main key.
--
-- A ticket's weight is its number of permits. Its condition is the limit that its caller was built with.

local SEMAPHORE_MARKER = 'rcoord:semaphore'

kind.holdLeft = shares.holdLeft
kind.setHold = shares.setHold

function kind.dropHold(ticket)
  return shares.dropHold(SEMAPHORE_MARKER, ticket)
end

-- loadSemaphore loads the set. It returns a rejection if the key holds something else, or if the
-- holders have another limit than the caller. Otherwise it returns nil.
local function loadSemaphore(callerLimit)
  local loaded = shares.load(SEMAPHORE_MARKER)
  if not loaded then return nameClash('a semaphore') end
  -- A limit from SetLimit replaces every caller's. While expired holders remain, it is not known
  -- whether any holder still has the stored limit.
  if not shares.limit or shares.hasSetLimit or shares.expiredRemain then return nil end
  if shares.limit == tonumber(callerLimit) then return nil end
  return 'INVALID limit is ' .. callerLimit .. ' here, but ' .. int(shares.limit) ..
    ' for the clients that hold permits; SetLimit changes it for all'
end

function kind.rejection(ticket)
  local rejection = loadSemaphore(ticket.condition)
  if rejection then return rejection end
  if shares.expiredRemain then return nil end
  local limit = shares.limit or tonumber(ticket.condition)
  if ticket.weight <= limit then return nil end
  return 'INVALID n is ' .. int(ticket.weight) .. ', above the limit of ' .. int(limit)
end

function kind.admit(ticket, ms)
  if shares.expiredRemain then return false end
  if shares.limit and ticket.weight > shares.limit - shares.used then return false end
  shares.add(SEMAPHORE_MARKER, ticket, ms, tonumber(ticket.condition))
  return true
end

function kind.nextChange()
  local loaded = shares.load(SEMAPHORE_MARKER)
  if not loaded then return NEVER, BLOCKER_OURS end
  return shares.nextExpiry(), BLOCKER_OURS
end

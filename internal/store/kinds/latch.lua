-- The latch, which is Redisson's RCountDownLatch: the main key is the count, and is absent at zero.
-- This file fills in kind (see lib/prelude.lua), and needs lib/number.lua.
--
-- Each time that the latch is set, a new round begins. A ticket's condition names the round that it waits
-- for, so that the next round cannot be mistaken for it. A ticket is admitted when its round has
-- reached zero, and gets no hold.
--
-- KEYS  6 the set of participants that are done in this round
--
-- The fields of the meta hash:
--
--   round        the number of the latest round
--   count        its count, as last seen
--   deadline     when it expires, or 0
--   cleared      present if Delete was the last change
--   end:<round>  how a round ended: zero, deleted, expired, vanished or aborted:<reason>
--   counting     '<count before> <participant>', until that participant is in the set

local DONE = KEYS[6]
local LATCH_CHANNEL = 'redisson_countdownlatch__channel__{' .. KEY .. '}'

-- The end of a round is remembered for a day, unless ROUNDS_KEPT more rounds follow it.
local DAY = 86400000
local ROUNDS_KEPT = 1024

kind.admitsOutOfOrder = true

-- latch is nil until loadLatch fills it in:
--
--   round     the number of the latest round as text, or false if there has been none
--   count     the count as text, or false if the main key is absent
--   outcome   how the latest round ended, or false while it runs
--   cleared   whether Delete was the last change
--   rejection   set if the main key holds something else
local latch

-- outcomeOf returns how a round ended, or false if no end is recorded.
local function outcomeOf(round)
  return call('HGET', META, 'end:' .. round)
end

local function endRound(outcome)
  call('DEL', DONE)
  call('PEXPIRE', META, int(DAY))
  call('HSET', META, 'end:' .. latch.round, outcome)
  latch.outcome = outcome
end

-- refreshSiblings makes the other keys last as long as the running round needs them, and records
-- the count that has been seen.
local function refreshSiblings()
  local ttl = call('PTTL', KEY)
  if ttl < 0 then
    call('PEXPIRE', META, int(MONTH))
    call('PEXPIRE', DONE, int(MONTH))
  else
    call('PEXPIRE', META, int(ttl + DAY))
    call('PEXPIRE', DONE, int(ttl + 1))
  end
  call('HSET', META, 'count', latch.count)
end

-- startRound records a round for the count at the main key. A first round's number is the server's
-- time, so that it differs from those of a meta hash that has expired.
local function startRound()
  if latch.round then
    latch.round = int(tonumber(latch.round) + 1)
  else
    latch.round = int(nowMicros())
  end
  latch.outcome = false
  latch.cleared = false
  call('DEL', DONE)
  call('HDEL', META, 'cleared', 'end:' .. int(tonumber(latch.round) - ROUNDS_KEPT))
  local deadline = readDeadline()
  call('HSET', META, 'kind', 'latch', 'round', latch.round, 'count', latch.count, 'deadline', int(deadline))
  refreshSiblings()
end

-- endRoundIfOver ends the running round if the main key shows that it is over.
local function endRoundIfOver(lastSeenCount, deadline)
  local keyIsGone = not latch.count
  local reachedZero = latch.count == '0' or (keyIsGone and lastSeenCount == '0')
  if reachedZero then
    passMaxmemory()
    -- The count is recorded first. If the script is aborted, the next one then knows why the key is gone.
    call('HSET', META, 'count', '0')
    if not keyIsGone then call('DEL', KEY) end
    latch.count = false
    announce(LATCH_CHANNEL, '0')
    endRound('zero')
  elseif keyIsGone and latch.cleared then
    endRound('deleted')
  elseif keyIsGone or tonumber(latch.count) > tonumber(lastSeenCount) then
    -- A count that has risen belongs to a new key. The 50 ms allow for a promoted replica whose clock
    -- is a little behind.
    if deadline > 0 and nowMs() >= deadline - 50 then
      endRound('expired')
    else
      endRound('vanished')
    end
  end
end

-- loadLatch fills in latch, unless that is done. It also brings the other keys up to date with
-- whatever has happened to the main key: expiry, Java's changes, and our own.
local function loadLatch()
  if latch then return end
  local meta = call('HMGET', META, 'round', 'count', 'deadline', 'cleared', 'counting')
  local round, lastSeenCount, deadline, cleared, counting = unpack(meta)
  latch = {round = round, cleared = cleared, outcome = false}
  if round then latch.outcome = outcomeOf(round) end
  latch.count, latch.rejection = readNumber('latch')
  if latch.rejection then return end

  if round and not latch.outcome then endRoundIfOver(lastSeenCount, tonumber(deadline)) end
  local running = round and not latch.outcome

  if counting then
    -- The participant is done only if the count has really gone down.
    local countBefore, participant = string.match(counting, '^(%S+) (.*)$')
    passMaxmemory()
    if running and tonumber(latch.count) < tonumber(countBefore) then call('SADD', DONE, participant) end
    call('HDEL', META, 'counting')
  end

  if running then
    refreshSiblings()
  elseif latch.count then
    -- An aborted round leaves its count behind, with a TTL. Any other count begins a new round.
    local wasAborted = latch.outcome and string.match(latch.outcome, '^aborted:')
    local isLeftBehind = wasAborted and call('PTTL', KEY) >= 0
    if not isLeftBehind then startRound() end
  end
end

local LATEST_ROUND = '0'

-- describeRound reports on a round, or on LATEST_ROUND. The latch must be loaded. The items are:
--
--   1 the latch's count
--   2 the round, or 0 if the latch is not set
--   3 how the round ended; an empty text while it runs; or 'lost' if there is no record of it
--   4 the latest round that there is a record of, or 0
local function describeRound(round)
  local latest = latch.round or '0'
  if round == LATEST_ROUND then
    local notSet = not latch.round or (latch.cleared and not latch.count)
    if notSet then return {'0', '0', '', latest} end
    round = latest
  end
  local outcome = outcomeOf(round)
  if not outcome and round ~= latest then outcome = 'lost' end
  return {latch.count or '0', round, outcome or '', latest}
end

function kind.holdLeft()
  return nil
end

function kind.dropHold()
  return false
end

-- A ticket whose round has ended in any way but zero is refused with that outcome.
function kind.rejection(ticket)
  loadLatch()
  if latch.rejection then return latch.rejection end
  local outcome = outcomeOf(ticket.condition)
  if outcome == 'zero' then return nil end
  if outcome then return outcome end
  if ticket.condition ~= latch.round then return 'vanished' end
  return nil
end

function kind.admit(ticket)
  return outcomeOf(ticket.condition) == 'zero'
end

function kind.nextChange()
  loadLatch()
  if not latch.count then return NEVER, BLOCKER_OURS end
  local ttl = call('PTTL', KEY)
  if ttl < 0 then return NEVER, BLOCKER_OURS end
  return ttl, BLOCKER_OURS
end

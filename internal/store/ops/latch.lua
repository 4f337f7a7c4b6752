-- Changes a latch, and serves the waiters of a round that has ended. It needs kinds/latch.lua,
-- lib/queue.lua and lib/dedupe.lua.
--
-- ARGV   4 the verb: set, down, done, abort or delete
--        5 for set the count, for done the participant, and for abort the reason
--        6 for set the TTL, or 0 for none
-- Reply  CHANGED, UNCHANGED or NOT_SET; then the items of describeRound for the latest round

local CHANGED = 1
local UNCHANGED = 0
local NOT_SET = -1 -- The verb was down, done or abort, and the latch was not set.

-- A plan names the round that it is for, so that it does nothing to a later round. A latch's first
-- round has no number until it has started.
local FIRST_ROUND = ''

local verb = ARGV[4]
local operand = ARGV[5]
local ttl = tonumber(ARGV[6])

local function serveWaiters()
  serveQueue()
  if unfinished then wakeHead() end
end

local function planSet()
  call('HSET', META, 'kind', 'latch')
  keepAtLeast(META, DAY)
  local round = FIRST_ROUND
  if latch.round then round = int(tonumber(latch.round) + 1) end
  local deadline = 0
  if ttl ~= 0 then deadline = nowMs() + ttl end
  return {round = round, value = operand, deadline = deadline}
end

-- makePlan returns the plan for the request, or nil if the request does not change the latch.
local function makePlan()
  local running = latch.count and not latch.outcome
  if verb == 'set' then
    if running then return nil end
    return planSet()
  end
  if verb == 'delete' then
    if latch.count then return {round = latch.round} end
    if latch.round then
      call('HSET', META, 'cleared', '1')
      latch.cleared = '1'
    end
    return nil
  end

  if not running then return nil end
  if verb == 'abort' then return {round = latch.round} end
  if verb == 'done' then
    if call('SISMEMBER', DONE, operand) ~= 0 then return nil end
    -- After the count has gone down, loadLatch adds the participant to the set.
    call('HSET', META, 'counting', latch.count .. ' ' .. operand)
  end
  local newCount = math.max(tonumber(latch.count) - 1, 0)
  local deadline = 0
  if newCount > 0 then deadline = readDeadline() end
  return {round = latch.round, value = int(newCount), deadline = deadline}
end

local function decide()
  loadLatch()
  if latch.rejection then return redis.error_reply(latch.rejection) end
  local plan = makePlan()
  if plan then return CHANGED, plan end
  serveWaiters()
  local round = describeRound(LATEST_ROUND)[2]
  if round == '0' and verb ~= 'delete' then return NOT_SET end
  return UNCHANGED
end

-- isPlannedRound reports whether the latest round is the one that a plan is for. The first round is
-- known by having no round before it.
local function isPlannedRound(plan)
  if plan.round ~= FIRST_ROUND then return latch.round == plan.round end
  local previousRound = int(tonumber(latch.round) - 1)
  return not outcomeOf(previousRound)
end

local function applySet(plan)
  loadLatch() -- This starts the round.
  local running = latch.count and not latch.outcome
  if running and plan.deadline > 0 and isPlannedRound(plan) then
    call('HSET', META, 'deadline', int(plan.deadline))
    restoreDeadline(plan.deadline)
    refreshSiblings()
  end
  announce(LATCH_CHANNEL, '1')
end

local function applyDelete(plan)
  loadLatch()
  if latch.round ~= plan.round then return end
  call('HSET', META, 'cleared', '1')
  if readNumber('latch') then call('DEL', KEY) end
  latch = {round = plan.round, count = false, cleared = '1', outcome = outcomeOf(plan.round)}
  if not latch.outcome then endRound('deleted') end
  announce(LATCH_CHANNEL, '1')
end

local function applyAbort(plan)
  loadLatch()
  if not latch.count or latch.round ~= plan.round then return end
  local outcome = latch.outcome or ('aborted:' .. operand)
  -- The count stays for a while, because Java takes a latch without a key for an open one.
  call('PEXPIRE', KEY, int(DAY))
  -- The outcome is written before endRound deletes the participants, or they could count again.
  call('HSET', META, 'end:' .. plan.round, outcome)
  endRound(outcome)
end

local function apply(plan)
  latch = nil -- If the plan has a new count, deduplicate has written it, so the latch must be read again.
  if verb == 'set' then
    applySet(plan)
  elseif verb == 'delete' then
    applyDelete(plan)
  elseif verb == 'abort' then
    applyAbort(plan)
  elseif not outcomeOf(plan.round) then
    restoreDeadline(plan.deadline)
  end
  loadLatch() -- After down or done, this ends a round that has reached zero.
  serveWaiters()
end

local effect = deduplicate(decide, apply)
if errorOf(effect) then return effect end
loadLatch() -- A copy of a request that was complete has not loaded it yet.
return {effect, unpack(describeRound(LATEST_ROUND))}

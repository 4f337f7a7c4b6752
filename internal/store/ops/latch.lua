-- Changes a latch. Runs once.
--
-- ARGV   4 set, down, done, abort or delete; 5 the count, participant or reason; 6 for set,
--        the TTL or 0
-- Reply  1 if it changed the latch, -1 if down, done or abort found it not set, else 0; then the
--        latest round, as describe in kinds/latch.lua gives it

local verb, operand = ARGV[4], ARGV[5]

local function serveWaiters()
  serve()
  if unfinished then notifyHead() end
end

-- A plan names the round that it is for, and does nothing to a later one.
local function plan()
  local running = latch.count and not latch.outcome
  if verb == 'set' then
    if running then return nil end
    call('HSET', META, 'kind', 'latch')
    outlast(META, DAY)
    local round = latch.round and int(tonumber(latch.round) + 1) or ''
    return {round = round, value = operand, deadline = ARGV[6] == '0' and 0 or now() + tonumber(ARGV[6])}
  elseif verb == 'delete' then
    if latch.count then return {round = latch.round} end
    if latch.round then
      call('HSET', META, 'cleared', '1')
      latch.cleared = '1'
    end
  elseif running and verb == 'abort' then
    return {round = latch.round}
  elseif running and (verb == 'down' or call('SISMEMBER', DONE, operand) == 0) then
    if verb == 'done' then call('HSET', META, 'counting', latch.count .. ' ' .. operand) end
    local rest = math.max(tonumber(latch.count) - 1, 0)
    return {round = latch.round, value = int(rest), deadline = rest > 0 and deadline() or 0}
  end
end

-- A latch's first round has no number until it runs, and is known by having none before it.
local function planned(p)
  if p.round == '' then return not outcome(int(tonumber(latch.round) - 1)) end
  return latch.round == p.round
end

local function apply(p)
  latch = nil
  if verb == 'set' then
    if observe().count and not latch.outcome and p.deadline > 0 and planned(p) then
      call('HSET', META, 'deadline', int(p.deadline))
      expireAt(p.deadline)
      keep()
    end
    announce(CHANNEL, '1')
  elseif verb == 'delete' then
    if observe().round == p.round then
      call('HSET', META, 'cleared', '1')
      if read('latch') then call('DEL', KEY) end
      latch = {round = p.round, count = false, cleared = '1', outcome = outcome(p.round)}
      if not latch.outcome then finish('deleted') end
      announce(CHANNEL, '1')
    end
  elseif verb == 'abort' then
    if observe().count and latch.round == p.round then
      local how = latch.outcome or 'aborted:' .. operand
      -- The count stays for a while: to Java, a latch without a key is an open one.
      call('PEXPIRE', KEY, int(DAY))
      call('HSET', META, 'end:' .. p.round, how) -- Before the participants go, or they could count again.
      finish(how)
    end
  elseif not outcome(p.round) then
    expireAt(p.deadline)
  end
  observe()
  serveWaiters()
end

local effect = once(function()
  if observe().refusal then return redis.error_reply(latch.refusal) end
  local p = plan()
  if p then return 1, p end
  serveWaiters()
  local notSet = describe('0')[2] == '0'
  if notSet and verb ~= 'delete' then return -1 end
  return 0
end, apply)
if failed(effect) then return effect end
observe() -- A repeated request has not looked yet.
return {effect, unpack(describe('0'))}

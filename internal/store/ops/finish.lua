-- Ends a run, and wakes those who wait for it. With one key it wakes nobody, and records no outcome.
--
-- ARGV   3 owner; 4 weight; 5 for how many ms to keep the result, or 0 if the run failed; 6 the
--        result as a member of the main key, or the failure's text; 7 for a result, a microsecond
--        at which the function had not begun
-- Reply  0, or -1 if the owner has neither the run nor its result

local OUTCOME_TTL = 10000 -- a waiter who takes longer to hear of it runs the function itself
local t, keep = {owner = ARGV[3]}, tonumber(ARGV[5])

-- outcomeForWaiters answers what the waiters need beside the main key, or nil.
local function outcomeForWaiters()
  if keep == 0 then return int(clock()) .. ' ' .. ARGV[6] end
  local header = 'result ' .. int(clock()) .. ' '
  -- The function may have read its data before a change that a later caller knows of.
  if run.forgotten then return header .. ARGV[7] .. ' ' .. ARGV[6] end
  -- The result may be forgotten, or expire, before the waiters have come for it.
  if length() > 0 then return header .. int(clock()) .. ' ' .. ARGV[6] end
end

local found = look().owner == t.owner
if found then
  call('ZREM', KEY, '') -- As passMaxmemory, with the one key.
  local text = OUTCOME and run.form == 'running' and outcomeForWaiters()
  if text then call('SET', OUTCOME, text, 'PX', OUTCOME_TTL) end
  if keep == 0 or run.forgotten then
    delete()
  else
    if run.form == 'running' then
      run.form, run.expiry = 'kept', now() + keep
      call('ZADD', KEY, int(run.expiry), t.owner, int(run.expiry + 1), ARGV[6])
    end
    call('PEXPIREAT', KEY, int(run.expiry)) -- Also for a copy: a real write, for WAIT.
    run = nil
  end
end
settle()
return found and 0 or -1

-- Ends the ronce run that is in progress, whoever has it, and lets the next waiter run. It removes no
-- result. It needs kinds/once.lua, lib/queue.lua and lib/dedupe.lua.
--
-- Reply  1 if there was a run, and otherwise 0

local function decide()
  loadRun()
  if run.state == 'none' then return 0 end
  if run.state == 'other' then return redis.error_reply(nameClash('a once')) end
  if run.state == 'kept' then return redis.error_reply('INVALID the key holds a result, and no function is running') end
  return 1, {owner = run.owner}
end

local function apply(plan)
  kind.dropHold({owner = plan.owner})
  serveAfterRelease()
end

return deduplicate(decide, apply)

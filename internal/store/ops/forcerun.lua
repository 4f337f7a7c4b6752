-- Ends the run in progress, whoever has it, and lets the next waiter run. It removes no result. Runs once.
--
-- Reply  1 if there was a run, else 0

return once(function()
  if look().form == 'none' then return 0 end
  if run.form == 'other' then return redis.error_reply(clash('a once')) end
  if run.form == 'kept' then return redis.error_reply('INVALID the key holds a result, and no function is running') end
  return 1, {owner = run.owner}
end, function(plan)
  store.drop(plan)
  settle()
end)

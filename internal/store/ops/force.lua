-- Frees a lock, whoever holds it, but deletes nothing that is known not to be one. Runs once.
--
-- Reply  1 if it was held, else 0

return once(function()
  local found = look()
  if found == 'none' then return 0 end
  local lock = found == 'readers'
    or found == 'string' and (call('HGET', META, 'kind') or 'lock') == 'lock'
    or found == 'hash' and call('HLEN', KEY) == 1 and string.match(call('HRANDFIELD', KEY), '^[%x-]+:%d+')
  if not lock then return redis.error_reply(clash('a lock')) end
  call('DEL', KEY)
  if found == 'string' then call('DEL', META) end
  form, shares.used, shares.made = 'none', 0, false
  settle()
  return 1
end)

-- Removes a rate limiter of either kind, with the counts of all its periods. Runs once, since a second
-- time would grant a second burst.
--
-- KEYS   after the first four: the siblings of both kinds
-- Reply  0

local keys = {KEY, unpack(KEYS, 5, #KEYS - 1)}

-- madeAt tells one count from a later one at the same key. It answers 0 if there is none.
local function madeAt(key) return tonumber(try('ZSCORE', key, 'rcoord:rate') or 0) end

return once(function()
  local made = {}
  for i, key in ipairs(keys) do made[i] = madeAt(key) end
  if made[1] == 0 and call('EXISTS', KEY) == 1 then return redis.error_reply(clash('a rate limiter')) end
  return 0, {made = made}
end, function(plan)
  local unchanged = {}
  for i, key in ipairs(keys) do
    if plan.made[i] ~= 0 and madeAt(key) == plan.made[i] then unchanged[#unchanged + 1] = key end
  end
  if #unchanged > 0 then call('DEL', unpack(unchanged)) end
end)

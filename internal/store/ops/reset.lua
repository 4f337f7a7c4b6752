-- Removes a rate limiter of either kind, with the counts of all its periods. It needs lib/dedupe.lua,
-- because a second reset would allow a second burst.
--
-- KEYS   5 and on, before the slot's record: the siblings of both kinds of limiter
-- Reply  0

local ABSENT = 0

local countKeys = {KEY, unpack(KEYS, 5, #KEYS - 1)}

-- markerScore returns a number that tells a count from a later one at the same key, or ABSENT.
local function markerScore(key)
  return tonumber(try('ZSCORE', key, 'rcoord:rate') or ABSENT)
end

local function decide()
  local scores = {}
  for i, key in ipairs(countKeys) do
    scores[i] = markerScore(key)
  end
  local holdsSomethingElse = scores[1] == ABSENT and call('EXISTS', KEY) == 1
  if holdsSomethingElse then return redis.error_reply(nameClash('a rate limiter')) end
  return 0, {made = scores}
end

-- apply deletes the counts that decide saw, and none that has been made since.
local function apply(plan)
  local toDelete = {}
  for i, key in ipairs(countKeys) do
    local planned = plan.made[i]
    if planned ~= ABSENT and markerScore(key) == planned then toDelete[#toDelete + 1] = key end
  end
  if #toDelete > 0 then call('DEL', unpack(toDelete)) end
end

return deduplicate(decide, apply)

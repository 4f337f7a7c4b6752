-- Frees a lock, whoever holds it, but deletes nothing that is known not to be a lock. It needs
-- kinds/lock.lua, lib/queue.lua and lib/dedupe.lua.
--
-- Reply  1 if the lock was held, and otherwise 0

-- findHolder returns a text that identifies the present hold, or nil if the key is not a lock. A second
-- result is true for a timestamp lock of ours.
local function findHolder()
  local contents = lockContents()
  if contents == 'readers' then return shares.markerScore end
  if contents == 'string' then
    local value = call('GET', KEY)
    local _, owner = kindOfValue(value)
    if owner then return owner, true end
    return value
  end
  if contents ~= 'hash' then return nil end

  if call('HLEN', KEY) == 1 then return string.match(call('HRANDFIELD', KEY), '^[%x-]+:%d+.*') end
  if call('HLEN', KEY) ~= 2 then return nil end
  -- An aborted rename leaves two owners of ours. They come in any order, so the lesser is chosen.
  local first, second = unpack(call('HRANDFIELD', KEY, '2'))
  if not isOurOwner(first) or not isOurOwner(second) then return nil end
  if first < second then return first end
  return second
end

local function deleteLock(isTimestampLock)
  if isTimestampLock then
    deleteTimestampLock()
  else
    call('DEL', KEY)
  end
  cachedContents = 'none'
  shares.used = 0
  shares.markerScore = false
  unfinished = false -- Any expired readers went with the key.
end

local function decide()
  if lockContents() == 'none' then return 0 end
  local holder, isTimestampLock = findHolder()
  if not holder then return redis.error_reply(nameClash('a lock')) end
  if lockContents() == 'readers' or isOurOwner(holder) then return 1, {holder = holder} end

  -- Another library's next hold can look just like this one. So there is no plan that a copy of the
  -- request could safely apply, and only this copy may delete the key.
  passMaxmemory()
  local rejection = beginUnrepeatable()
  if rejection then return rejection end
  deleteLock(isTimestampLock)
  serveAfterRelease()
  return 1
end

local function apply(plan)
  local holder, isTimestampLock = findHolder()
  if holder == plan.holder then deleteLock(isTimestampLock) end
  serveAfterRelease()
end

return deduplicate(decide, apply)

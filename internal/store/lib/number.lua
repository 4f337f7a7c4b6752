-- What the counter and the latch share. The main key of each is a number in a string, as in
-- Redisson. Only the meta hash tells them apart, and only until it expires.
--
-- This file needs only lib/prelude.lua.

local MONTH = 30 * 86400000

-- readNumber returns the main key's number as text, or false if the key does not exist. If the key
-- holds something other than the given kind, it returns nil and a rejection.
local function readNumber(kindName)
  local value = try('GET', KEY)
  if value == false then return false end
  if value and string.match(value, '^-?%d+$') then
    local found = kindOfValue(value)
    if not found or found == kindName then return value end
  end
  return nil, nameClash('a ' .. kindName)
end

-- readDeadline returns when the main key expires, or 0 if it does not.
--
-- Before Redis 7.2 the clock runs on during a script. If a new millisecond begins between TIME and
-- PTTL, their sum is wrong by one, so they are read again.
local function readDeadline()
  if call('PTTL', KEY) < 0 then return 0 end
  local deadline
  for _ = 1, 3 do
    local before = math.floor(readClock() / 1000)
    deadline = before + call('PTTL', KEY)
    local after = math.floor(readClock() / 1000)
    if after == before then break end
  end
  return deadline
end

-- restoreDeadline gives the main key its deadline again, because writing its value has removed it.
local function restoreDeadline(deadline)
  if deadline > 0 and call('PTTL', KEY) == NO_TTL then call('PEXPIREAT', KEY, int(deadline)) end
end

-- The kinds whose main key is a number in a string, as Redisson has them. Only the meta hash
-- tells them apart, and only for as long as it lasts.

local MONTH = 30 * 86400000

-- read answers the number as text, false if there is none, or nil and a refusal.
local function read(kind)
  local value = try('GET', KEY)
  if value == false then return false end
  if value and string.match(value, '^-?%d+$') and (call('HGET', META, 'kind') or kind) == kind then return value end
  return nil, clash('a ' .. kind)
end

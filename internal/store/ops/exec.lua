-- Runs the holder's commands, if it still is the holder. Runs once.
--
-- KEYS   after the kind's own: a key that never exists; the keys of the commands
-- ARGV   4 owner; 5 weight; 6 1 to check the user's ACL first; then for each command its number
--        of words, and the words
-- Reply  the commands' replies, errors among them; or -1 if the owner has no hold; or the error
--        INVALID if a command is forbidden, and none has run; or the error UNKNOWN if a copy of
--        the request was aborted among its commands

local commands = {} -- where each begins and ends in ARGV
local position = 7
while position <= #ARGV do
  local last = position + tonumber(ARGV[position])
  commands[#commands + 1] = {first = position + 1, last = last}
  position = last + 1
end

-- forbidden answers the refusal of the first command that the user may not run, or nil.
local function forbidden()
  if ARGV[6] ~= '1' or not redis.acl_check_cmd then return nil end
  for i, command in ipairs(commands) do
    local known, allowed = pcall(redis.acl_check_cmd, unpack(ARGV, command.first, command.last))
    if not (known and allowed) then
      local reason = known and "the user's ACL forbids it, or one of its keys or channels" or 'unknown command'
      return redis.error_reply(string.format('INVALID command %d ("%s") is refused, so none has run: %s', i - 1, ARGV[command.first], reason))
    end
  end
end

-- exact replaces the integers that Lua may have rounded.
local function exact(reply)
  if type(reply) == 'number' and math.abs(reply) >= 2 ^ 53 then
    return {err = 'RANGE the command ran, but its integer reply is too large for a script to pass on exactly'}
  end
  if type(reply) == 'table' then
    for i, item in ipairs(reply) do reply[i] = exact(item) end
  end
  return reply
end

return once(function()
  if not store.left({owner = ARGV[4], weight = 0}) then return -1 end
  local refusal = forbidden() or begin()
  if refusal then return refusal end
  local replies = {}
  for i, command in ipairs(commands) do
    replies[i] = exact(safely(unpack(ARGV, command.first, command.last)))
  end
  return replies
end)

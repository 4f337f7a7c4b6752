-- Checks the commands of an Exec without running those that write. It is sent with EVAL_RO. Redis
-- then makes every check that it would make in ops/exec.lua, and only after those refuses a command
-- because it writes. This file is a whole script, with no prelude.
--
-- KEYS   1 the lock, which only chooses the node
-- ARGV   for each command: its number of words, and then the words
-- Reply  for each command its error, or an empty text; or nil from a server that only imitates Redis 7

if not redis.acl_check_cmd then return false end

local errors = {}
local position = 1
while position <= #ARGV do
  local lastWord = position + tonumber(ARGV[position])
  local reply = redis.pcall(unpack(ARGV, position + 1, lastWord))
  local errorText = type(reply) == 'table' and reply.err
  errors[#errors + 1] = errorText or ''
  position = lastWord + 1
end
return errors

-- Tries the commands of an Exec. It is sent with EVAL_RO, so Redis makes every check that it would
-- make in Exec's script, and only then refuses a command that writes. It has no prelude.
--
-- KEYS   1 the lock, to choose the node
-- ARGV   for each command its number of words, and the words
-- Reply  each command's error, or an empty text; or nil from a server that only imitates Redis 7

if not redis.acl_check_cmd then return false end
local errors, i = {}, 1
while i <= #ARGV do
  local last = i + tonumber(ARGV[i])
  local reply = redis.pcall(unpack(ARGV, i + 1, last))
  errors[#errors + 1] = type(reply) == 'table' and reply.err or ''
  i = last + 1
end
return errors

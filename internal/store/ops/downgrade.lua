-- Turns an exclusive hold into a reader's hold, under another owner, and admits the readers who are
-- next in the queue. It needs kinds/lock.lua and lib/queue.lua.
--
-- The readers' set is made at another key, and then replaces the hash in one command. So the name is
-- never free, wherever the script is aborted.
--
-- KEYS   last: the key at which the set is made
-- ARGV   3 the writer's owner
--        4 its weight, which is not used
--        5 the reader's owner
--        6 the reader's TTL, or 0 for what the writer's hold has left
-- Reply  the TTL that the reader has; NO_HOLD if neither owner has a hold; or HAS_OTHER_FIELDS

local HAS_OTHER_FIELDS = -2 -- Others have put fields in the hash, and replacing it would lose them.
local MIN_KEY_TTL = 100 -- A TTL of this length cannot delete its key while the script runs.

local DRAFT = KEYS[#KEYS]
local writer = {owner = ARGV[3], weight = 0}
local reader = {owner = ARGV[5], weight = 1}
local wantedTTL = tonumber(ARGV[6])

-- As the first write, this also does what passMaxmemory does.
call('DEL', DRAFT)

local left = kind.holdLeft(writer)
if left then
  if call('HLEN', KEY) > 1 then return HAS_OTHER_FIELDS end
  if wantedTTL > 0 then left = wantedTTL end
  left = math.max(left, 1)
  call('ZADD', DRAFT, int(-nowMicros()), READERS_MARKER, '-1', 'used', int(nowMs() + left), shareMember(reader))
  call('PEXPIRE', DRAFT, int(math.max(left + 1, MIN_KEY_TTL)))
  call('RENAME', DRAFT, KEY)
else
  -- An earlier copy of this request may have made the reader's hold.
  left = kind.holdLeft(reader)
  if not left then return NO_HOLD end
  -- Without a real write, WAIT would have nothing to wait for.
  local keyTTL = math.max(call('PTTL', KEY), left + 1, MIN_KEY_TTL)
  call('PEXPIRE', KEY, int(keyTTL))
end
serveQueue()
wakeHead()
return left

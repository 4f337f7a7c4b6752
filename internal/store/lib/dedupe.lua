-- Deduplication, for requests that must not take effect twice. An operation that needs it returns
-- the result of deduplicate. This file needs only lib/prelude.lua.
--
-- A client sends such requests in idempotency slots. A slot carries one numbered request at a time,
-- and its record is '<request number> <JSON>'. The JSON is one of:
--
--   []              work that cannot be repeated has begun, and its reply is not known
--   [reply, plan]   the reply is decided, but the plan may not have been applied in full
--   [reply]         the request is complete
--
-- Plans are stored, and another release may apply them. So their field names are part of the format.
--
-- KEYS  last: the slot's record
-- ARGV  3 the request's number

local RECORD = KEYS[#KEYS]
local REQUEST_NUMBER = ARGV[3]
local UNKNOWN_OUTCOME = 'UNKNOWN the request was cut short after it had begun'

-- convertNumbers copies a value. For storing, it turns each number into {int = text}, because JSON
-- would round long numbers. Otherwise it turns those back into numbers.
local function convertNumbers(value, forStoring)
  if forStoring and type(value) == 'number' then return {int = int(value)} end
  if type(value) ~= 'table' then return value end
  if value.int then return tonumber(value.int) end
  local copy = {}
  for key, item in pairs(value) do
    copy[key] = convertNumbers(item, forStoring)
  end
  return copy
end

-- encodeRecord takes nothing, a reply, or a reply and a plan.
local function encodeRecord(...)
  return REQUEST_NUMBER .. ' ' .. cjson.encode(convertNumbers({...}, true))
end

local unrepeatableBegun = false

-- beginUnrepeatable records that work which cannot be repeated is starting. It returns nil, or an
-- error reply if the server takes no writes.
local function beginUnrepeatable()
  local rejection = errorOf(safely('SET', RECORD, encodeRecord(), 'PX', REQUEST_MEMORY))
  if not rejection then
    unrepeatableBegun = true
    return nil
  end
  -- The client expects an error to start with its code, but Redis 6.2 puts other text before that.
  local fromCode = string.match(rejection, '^@user_script: %d+: %-(%u+ [^\r\n]*)')
  return redis.error_reply(fromCode or rejection)
end

-- recordPlan stores the plan, if there is one, before it is applied. If the plan has a new value for
-- the main key, one command writes both, so that an abort cannot leave one without the other.
local function recordPlan(reply, plan)
  if plan and plan.value then
    call('MSET', KEY, plan.value, RECORD, encodeRecord(reply, plan))
    call('PEXPIRE', RECORD, REQUEST_MEMORY)
    return
  end
  passMaxmemory()
  if plan then call('SET', RECORD, encodeRecord(reply, plan), 'PX', REQUEST_MEMORY) end
end

-- deduplicate returns the reply to a request. A copy of a request gets the same reply as the first,
-- and a request that is older than the slot's latest gets the error STALE.
--
-- decide() returns the reply. It may write only what is harmless to write again, unless it has called
-- beginUnrepeatable. For other writes it also returns a plan.
--
-- apply(plan) makes those writes. Each copy of the request calls it, until one copy gets to the end.
local function deduplicate(decide, apply)
  local record = call('GET', RECORD) or '0 '
  local recordedNumber, json = string.match(record, '^(%d+) (.*)$')
  if tonumber(recordedNumber) > tonumber(REQUEST_NUMBER) then return redis.error_reply('STALE request') end

  local reply, plan
  if recordedNumber == REQUEST_NUMBER then
    local recorded = convertNumbers(cjson.decode(json), false)
    reply = recorded[1]
    plan = recorded[2]
    if reply == nil then return redis.error_reply(UNKNOWN_OUTCOME) end
    -- Without a real write, WAIT would have nothing to wait for.
    call('PEXPIRE', RECORD, REQUEST_MEMORY)
    if not plan then return reply end
  else
    reply, plan = decide()
    if errorOf(reply) then return reply end
    if unrepeatableBegun then
      local written = safely('SET', RECORD, encodeRecord(reply), 'PX', REQUEST_MEMORY)
      if errorOf(written) then return redis.error_reply(UNKNOWN_OUTCOME) end
      return reply
    end
    recordPlan(reply, plan)
  end

  if plan then apply(plan) end
  call('SET', RECORD, encodeRecord(reply), 'PX', REQUEST_MEMORY)
  return reply
end

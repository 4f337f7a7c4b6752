-- Requests that must not take effect twice.
--
-- KEYS  last: the record of an idempotency slot, '<request number> <JSON>'. That is [reply]; or
--       [reply, plan] until the plan has been carried out; or [] while the reply is not known.
-- ARGV  3 the request's number

local RECORD = KEYS[#KEYS]
local UNKNOWN = 'UNKNOWN the request was cut short after it had begun'

-- JSON would round long numbers, so they are stored as {int = text}.
local function convert(value, storing)
  if storing and type(value) == 'number' then return {int = int(value)} end
  if type(value) ~= 'table' then return value end
  if value.int then return tonumber(value.int) end
  local copy = {}
  for key, item in pairs(value) do copy[key] = convert(item, storing) end
  return copy
end

local function entry(...) return ARGV[3] .. ' ' .. cjson.encode(convert({...}, true)) end

-- begin records that work which cannot be repeated is starting. If the server takes no writes
-- it answers the error, with the code first, where Redis 6.2 does not put it.
local begun = false
local function begin()
  local refusal = failed(safely('SET', RECORD, entry(), 'PX', WINDOW))
  begun = not refusal
  if refusal then return redis.error_reply(string.match(refusal, '^@user_script: %d+: %-(%u+ [^\r\n]*)') or refusal) end
end

-- once answers a request, unless it or a later one of its slot has been answered already.
--
-- decide answers the reply, having written only what is harmless to write again. For the rest it
-- answers a plan too. That is recorded first, in one command with plan.value as the main key's
-- new value if there is one, and then given to apply, by each copy of the request until one gets through.
local function once(decide, apply)
  local number, saved = string.match(call('GET', RECORD) or '0 ', '^(%d+) (.*)$')
  if tonumber(number) > tonumber(ARGV[3]) then return redis.error_reply('STALE request') end
  local reply, plan
  if number == ARGV[3] then
    saved = convert(cjson.decode(saved), false)
    reply, plan = saved[1], saved[2]
    if reply == nil then return redis.error_reply(UNKNOWN) end
    call('PEXPIRE', RECORD, WINDOW) -- A real write, or WAIT would have nothing to wait for.
    if not plan then return reply end
  else
    reply, plan = decide()
    if failed(reply) then return reply end
    if begun then
      return failed(safely('SET', RECORD, entry(reply), 'PX', WINDOW)) and redis.error_reply(UNKNOWN) or reply
    elseif plan and plan.value then
      call('MSET', KEY, plan.value, RECORD, entry(reply, plan))
      call('PEXPIRE', RECORD, WINDOW)
    else
      passMaxmemory()
      if plan then call('SET', RECORD, entry(reply, plan), 'PX', WINDOW) end
    end
  end
  if plan then apply(plan) end
  call('SET', RECORD, entry(reply), 'PX', WINDOW)
  return reply
end

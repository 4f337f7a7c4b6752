-- once runs fn unless this request, or a later one of its lane, has run already.
--
-- KEYS  last: the lane's record, '<request number> <reply as JSON>'
-- ARGV  3 the request's number

-- JSON would round long numbers, so they are stored as {int = text}.
local function convert(value, storing)
  if storing and type(value) == 'number' then return {int = int(value)} end
  if type(value) ~= 'table' then return value end
  if value.int then return tonumber(value.int) end
  local copy = {}
  for key, item in pairs(value) do copy[key] = convert(item, storing) end
  return copy
end

local function once(fn)
  local record = KEYS[#KEYS]
  local number, saved = string.match(call('GET', record) or '0 ', '^(%d+) (.*)$')
  if tonumber(number) > tonumber(ARGV[3]) then return redis.error_reply('STALE request') end
  if number == ARGV[3] then
    call('PEXPIRE', record, WINDOW) -- A real write, or WAIT would have nothing to wait for.
    return convert(cjson.decode(saved), false)[1]
  end
  local reply = fn()
  if not failed(reply) then
    -- Out of memory, this fails only if fn wrote nothing, and then there is nothing to record.
    safely('SET', record, ARGV[3] .. ' ' .. cjson.encode(convert({reply}, true)), 'PX', WINDOW)
  end
  return reply
end

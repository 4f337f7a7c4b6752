-- Takes units from a rate limiter, or gives a waiter's turn back. A refusal changes nothing. A second
-- copy of a request takes again.
--
-- KEYS   those of lib/counts.lua, or only the main key while the slot is moving
-- ARGV   3 how many microseconds the caller will wait, or -1 to give a turn back; 4 a name for the
--        waiter, or the booking to give back; 5 the units; then the kind's own
-- Reply  1 if the units were taken; the microseconds until their turn, until the turn of as many
--        again, and until the count is idle; a number from which the kind tells what is left; a
--        waiter's booking, which is its members, one to a line; the microseconds until turns can be
--        booked; and the microsecond from which all these times count.
--        Or 0 after giving back. Or -1 if it has only the main key, and needs the others too.

local MOST_PERIODS = 5

local request = limiter.request()
request.patience = tonumber(ARGV[3])
request.waiter = ARGV[4]

local counts = readCounts()
if not counts then return redis.error_reply(clash(limiter.name)) end
local main = counts[1]

local alone = #KEYS == 1
if alone and main.exists and main.period ~= request.period then return -1 end

if request.patience < 0 then
  for i, count in ipairs(counts) do
    if count.exists then
      for member in string.gmatch(ARGV[4], '[^\n]+') do limiter.giveBack(count.key, member) end
      counts[i] = limiter.read(count.key)
    end
  end
  expire(counts, alone)
  return 0
end

local own, periodsInUse, periods = {}, {}, 0
for _, count in ipairs(counts) do
  if count.period == request.period then own[#own + 1] = count end
  if inUse(count) and not periodsInUse[count.period] then
    periodsInUse[count.period] = true
    periods = periods + 1
  end
end
if periods >= MOST_PERIODS and not periodsInUse[request.period] then
  return redis.error_reply('INVALID the name is in use with ' .. MOST_PERIODS .. ' other periods, and can have no more; use another name')
end
-- If the main key is gone and a sibling is left, this makes the main key again.
if #own == 0 or not main.exists then own[#own + 1] = claim(counts, 1) end

local reply = limiter.take(request, own, counts)
expire(counts, alone or reply[1] == 0)
table.insert(reply, clock())
return reply

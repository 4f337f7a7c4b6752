-- Takes units from a rate limiter, or gives a waiter's turn back. It needs lib/counts.lua and a limiter.
-- A refusal changes nothing. A second copy of a request takes the units again.
--
-- KEYS   those of lib/counts.lua; or only the main key, while the slot is moving
-- ARGV   3 how many microseconds the caller will wait, or -1 to give a turn back
--        4 a name for the waiter, or the booking to give back
--        5 the units
--        then the limiter's own
-- Reply  GIVEN_BACK, NEEDS_SIBLINGS, or a list. Its first seven items are the limiter's verdict:
--          1 taken           1 if the units were taken, and otherwise 0
--          2 turnIn          the microseconds until their turn
--          3 nextTurnIn      the microseconds until the turn of as many units again
--          4 idleIn          the microseconds until the count is idle
--          5 detail          a number from which the client works out what is left; see the limiter
--          6 booking         for a waiter, its members, one to a line
--          7 bookingOpensIn  the microseconds until turns can be booked
--          8 the moment from which these times count

local GIVEN_BACK = 0
local NEEDS_SIBLINGS = -1 -- The script was given only the main key, and that has another period's count.
local MAX_PERIODS = 5

local request = limiter.readRequest()
request.patience = tonumber(ARGV[3])
request.waiter = ARGV[4]

local counts = readCounts()
if not counts then return redis.error_reply(nameClash(limiter.name)) end
local main = counts[1]

local hasOnlyMainKey = #KEYS == 1
if hasOnlyMainKey and main.exists and main.period ~= request.period then return NEEDS_SIBLINGS end

local givesBack = request.patience < 0
if givesBack then
  local booking = ARGV[4]
  for i, count in ipairs(counts) do
    if count.exists then
      for member in string.gmatch(booking, '[^\n]+') do
        limiter.giveBack(count.key, member)
      end
      counts[i] = limiter.readCount(count.key)
    end
  end
  -- Without the siblings, it is not known how long the main key is needed.
  setExpiries(counts, hasOnlyMainKey)
  return GIVEN_BACK
end

local ownCounts = {}
local periodIsInUse = {}
local periodsInUse = 0
for _, count in ipairs(counts) do
  if count.period == request.period then ownCounts[#ownCounts + 1] = count end
  if inUse(count) and not periodIsInUse[count.period] then
    periodIsInUse[count.period] = true
    periodsInUse = periodsInUse + 1
  end
end
if periodsInUse >= MAX_PERIODS and not periodIsInUse[request.period] then
  return redis.error_reply('INVALID the name is in use with ' .. MAX_PERIODS ..
    ' other periods, and can have no more; use another name')
end

-- A new period needs a count. If the main key is gone and a sibling is left, this makes the main key again.
if #ownCounts == 0 or not main.exists then ownCounts[#ownCounts + 1] = claimCount(counts, 1) end

local verdict = limiter.take(request, ownCounts, counts)
setExpiries(counts, hasOnlyMainKey or not verdict.taken)

local taken = 0
if verdict.taken then taken = 1 end
return {
  taken, verdict.turnIn, verdict.nextTurnIn, verdict.idleIn,
  verdict.detail, verdict.booking, verdict.bookingOpensIn, nowMicros(),
}

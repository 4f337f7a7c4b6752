-- A smooth rate limiter, by the generic cell rate algorithm. This file fills in limiter, and needs
-- lib/counts.lua, which describes that interface.
--
-- A bucket records the moment at which a limit is full again. Each unit that is taken moves that moment
-- on. A caller's turn comes when that moment is no further away than the time in which a whole burst
-- comes back. Such times are whole microseconds and a remainder, so that nothing is rounded.
--
-- A count has a bucket for each limit that has lately taken units in its period. Units are charged to
-- all the buckets. Each bucket refills at its own rate, and a caller is judged only by its own bucket.
--
-- After the marker, the members of a count are states, and the last state is the one that counts. The
-- score is a rising number, which is about the moment of the turn. A state is:
--
--   <full at> <remainder> <terms> <turn> +<buckets> <waiter>
--
--   The first three fields are the busiest bucket, which has the most units in use. It comes first
--   because release e433700 reads no other bucket. Terms are '<n>/<period in nanoseconds>/<burst>'.
--   Nobody is admitted before <turn>, which is 0 if the taker did not wait.
--   <buckets> is empty if there is only one. Otherwise it lists them all, the latest taker's first, each
--   as ',<full at>:<remainder>:<terms>:<when its limit last took units>'.
--
-- A waiter's state leaves the state before it in place, so removing it gives the turn back. A legacy
-- state is one that release e433700 wrote. It lacks the field that starts with +.
--
-- ARGV   6 the terms
--        7 the denominator of the remainders
--        8 and 9 the time that the units are worth, and its remainder
--        10 and 11 the time that a burst is worth, and its remainder
-- The verdict's detail is the remainder of its idleIn, or OTHERS_WAIT.

local OTHERS_WAIT = -1

-- A count keeps this many buckets, which are those of the latest takers.
local MAX_BUCKETS = 4

-- A count forgets a bucket whose limit has taken nothing for this many refills. So a busy name returns
-- to fast/smooth.lua after a deploy has changed its limit.
local REFILLS_KEPT = 10

limiter.name = 'a rate limiter'

local function newBucket(fullAt, remainder, terms, tookAt)
  local n, period, burst = string.match(terms, '^(%d+)/(%d+)/(%d+)$')
  local denominator = tonumber(n) * 1000
  return {
    fullAt = fullAt,
    remainder = remainder,
    denominator = denominator,
    terms = terms,
    tookAt = tookAt,
    unitsPerPeriod = tonumber(n),
    period = period,
    burst = tonumber(burst),
    unitTime = tonumber(period) / denominator, -- the microseconds in which one unit comes back
  }
end

local function unitsInUse(bucket, at)
  local untilFull = bucket.fullAt - at + bucket.remainder / bucket.denominator
  return math.max(untilFull, 0) / bucket.unitTime
end

-- decodeState returns the state in a reply to ZRANGE with scores, or nil if the reply has no state.
local function decodeState(found)
  local member = found[1] or ''
  local fullAt, remainder, terms, turn, rest = string.match(member, '^(%d+) (%d+) (%d+/%d+/%d+) (%d+) (.*)$')
  if not fullAt then return nil end
  local listed, waiter = string.match(rest, '^%+(%S*) (.*)$')
  local state = {member = member, score = tonumber(found[2]), legacy = not listed, waiter = waiter or rest}
  state.opensAt = math.max(tonumber(turn), nowMicros()) -- Nobody is admitted before this.
  state.tookAt = math.min(state.score, state.opensAt)
  state.busiest = newBucket(tonumber(fullAt), tonumber(remainder), terms, state.tookAt)
  state.buckets = {}
  for itsFullAt, itsRemainder, itsTerms, tookAt in string.gmatch(listed or '', ',(%d+):(%d+):([%d/]+):(%d+)') do
    table.insert(state.buckets, newBucket(tonumber(itsFullAt), tonumber(itsRemainder), itsTerms, tonumber(tookAt)))
  end
  if #state.buckets == 0 then state.buckets[1] = state.busiest end
  return state
end

-- stateBeforeLegacyRefusal returns the state before the last, if the last is only a refusal. Otherwise
-- it returns nil. When release e433700 refuses a call whose burst is below the units in use, it writes a
-- state that admits nobody until the excess has come back.
local function stateBeforeLegacyRefusal(key, last)
  local mayBeRefusal = last.legacy and last.waiter == '' and last.opensAt > nowMicros()
  if not mayBeRefusal then return nil end
  local before = decodeState(call('ZRANGE', key, '-2', '-2', 'WITHSCORES'))
  if not before or before.legacy then return nil end
  -- If any units had been taken between the two states, the excess would be back later than this.
  local excessBackAt = before.busiest.fullAt - last.busiest.burst * before.busiest.unitTime
  if math.abs(last.opensAt - excessBackAt) <= 2 then return before end
  return nil
end

local function setState(count, state)
  count.exists = true
  count.state = state
  count.period = state.buckets[1].period
  count.idleAt = 0
  for _, bucket in ipairs(state.buckets) do
    count.idleAt = math.max(count.idleAt, bucket.fullAt)
  end
end

function limiter.readCount(key)
  local found = try('ZRANGE', key, '-1', '-1', 'WITHSCORES')
  if not found then return nil end
  if not found[1] then return emptyCount(key, false) end
  local last = decodeState(found)
  if not last then return nil end
  local count = emptyCount(key, true)
  local before = stateBeforeLegacyRefusal(key, last)
  if before then count.legacyRefusal = last.member end
  setState(count, before or last)
  return count
end

function limiter.readRequest()
  return {
    units = tonumber(ARGV[5]),
    terms = ARGV[6],
    period = string.match(ARGV[6], '/(%d+)/'),
    denominator = tonumber(ARGV[7]),
    cost = tonumber(ARGV[8]),
    costRemainder = tonumber(ARGV[9]),
    burstTime = tonumber(ARGV[10]),
    burstRemainder = tonumber(ARGV[11]),
  }
end

-- ownBucket returns the request's bucket in a state. A limit that has no bucket gets one with the units
-- that were in use after the latest take, up to its burst.
local function ownBucket(request, state)
  local used = 0
  for _, bucket in ipairs(state.buckets) do
    if bucket.terms == request.terms then return bucket end
    used = math.max(used, unitsInUse(bucket, state.tookAt))
  end
  local bucket = newBucket(state.tookAt + request.burstTime, request.burstRemainder, request.terms)
  local usedTime = math.ceil(used * bucket.unitTime)
  if usedTime <= request.burstTime then
    bucket.fullAt = state.tookAt + usedTime
    bucket.remainder = 0
  end
  return bucket
end

local function isFullLater(bucket, other)
  if bucket.fullAt ~= other.fullAt then return bucket.fullAt > other.fullAt end
  return bucket.remainder > other.remainder
end

-- strictestState chooses, of the states that apply to a request, the one that leaves it the fewest units.
-- It returns that state and the request's bucket in it.
local function strictestState(request, ownCounts, main)
  local states = {}
  for _, count in ipairs(ownCounts) do
    if count.state then table.insert(states, count.state) end
  end
  -- Release e433700 keeps one count for all periods, so this period's units may be in its state.
  if #states == 0 and main.state and main.state.legacy then states[1] = main.state end
  if #states == 0 then return {opensAt = nowMicros(), buckets = {}}, newBucket(0, 0, request.terms) end

  local chosenState, chosenBucket
  for _, state in ipairs(states) do
    local bucket = ownBucket(request, state)
    if not chosenBucket or isFullLater(bucket, chosenBucket) then
      chosenState = state
      chosenBucket = bucket
    end
  end
  return chosenState, chosenBucket
end

-- otherBuckets returns the buckets of a state that the request's units are charged to, besides its own.
local function otherBuckets(request, state)
  local others = {}
  for _, bucket in ipairs(state.buckets) do
    local refillTime = math.max(bucket.burst, bucket.unitsPerPeriod) * bucket.unitTime
    local isRecent = bucket.tookAt + REFILLS_KEPT * refillTime > nowMicros()
    local isOtherLimit = bucket.period == request.period and bucket.terms ~= request.terms
    if isRecent and isOtherLimit then table.insert(others, bucket) end
  end
  return others
end

-- spend returns what a bucket's fullAt and remainder would be after the request's units, and the turn of
-- those units. It changes nothing.
local function spend(request, fullAt, remainder, opensAt)
  fullAt = fullAt + request.cost
  remainder = remainder + request.costRemainder
  if remainder >= request.denominator then
    fullAt = fullAt + 1
    remainder = remainder - request.denominator
  end
  local fitsAt = fullAt - request.burstTime
  if remainder > request.burstRemainder then fitsAt = fitsAt + 1 end
  return fullAt, remainder, math.max(fitsAt, opensAt)
end

-- charge takes units from another limit's bucket. It can empty the bucket, but takes no more than is there.
local function charge(bucket, units, turn)
  if bucket.fullAt < turn then
    bucket.fullAt = turn
    bucket.remainder = 0
  end
  local available = math.max(bucket.burst - unitsInUse(bucket, turn), 0)
  local numerator = bucket.remainder + math.min(units, available) * tonumber(bucket.period)
  local micros = math.floor(numerator / bucket.denominator)
  bucket.fullAt = bucket.fullAt + micros
  -- Past 2^53 the numerator is rounded, and its remainder can be out of range.
  local remainder = math.floor(numerator - micros * bucket.denominator)
  bucket.remainder = math.min(math.max(remainder, 0), bucket.denominator - 1)
end

-- bookingOpensAt returns when the bucket's limit may book turns. That is a period after the last take of
-- any limit that allows more. Nobody overtakes a booked turn, so an earlier booking would delay the
-- callers of that higher limit.
local function bookingOpensAt(bucket, others)
  local opensAt = nowMicros()
  for _, other in ipairs(others) do
    local allowsMore = other.unitsPerPeriod > bucket.unitsPerPeriod or other.burst > bucket.burst
    if allowsMore then
      local periodMicros = math.ceil(tonumber(other.period) / 1000)
      opensAt = math.max(opensAt, other.tookAt + periodMicros)
    end
  end
  return opensAt
end

local function encodeState(buckets, turn, waiter)
  local busiest = buckets[1]
  local listed = ''
  if #buckets > 1 then
    local at = math.max(turn, nowMicros())
    for _, bucket in ipairs(buckets) do
      if unitsInUse(bucket, at) > unitsInUse(busiest, at) then busiest = bucket end
      listed = listed .. string.format(',%.0f:%.0f:%s:%.0f', bucket.fullAt, bucket.remainder, bucket.terms, bucket.tookAt)
    end
  end
  return string.format('%.0f %.0f %s %.0f +%s %s', busiest.fullAt, busiest.remainder, busiest.terms, turn, listed, waiter)
end

-- appendState makes a state the last of a count. It removes the states that cannot become the last again
-- when a turn is given back.
local function appendState(count, state)
  deleteLeftovers(count)
  local last = count.state
  setState(count, state)
  if not last then
    call('ZADD', count.key, int(-nowMicros()), RATE_MARKER, int(state.tookAt), state.member)
    return
  end

  if count.legacyRefusal then call('ZREM', count.key, count.legacyRefusal) end
  call('ZADD', count.key, int(math.max(state.tookAt, last.score + 1)), state.member)
  local mayHaveSeveralStates = state.waiter ~= '' or last.waiter ~= '' or last.legacy
  if mayHaveSeveralStates then
    -- Of the states whose turn has come, only the latest is needed. Rank 0 is the marker.
    local past = call('ZCOUNT', count.key, '0', int(nowMicros()))
    if past > 1 then call('ZREMRANGEBYRANK', count.key, '1', int(math.min(past - 1, BATCH))) end
  elseif last.member ~= state.member then
    call('ZREM', count.key, last.member)
  end
end

-- copyMainToSibling protects the main key's count from release e433700, which turns it into a count of
-- its own caller's period. That is worth a second write only when a name has several periods.
local function copyMainToSibling(counts)
  local main = counts[1]
  local hasSeveralPeriods = false
  for i = 2, #counts do
    if counts[i].period == main.period then return end
    if inUse(counts[i]) then hasSeveralPeriods = true end
  end
  if not hasSeveralPeriods or not inUse(main) then return end
  local copy = claimCount(counts, 2)
  if copy then appendState(copy, main.state) end
end

-- stateAfterTake charges the other buckets, and returns the state to store. The request's own bucket
-- has been charged already.
local function stateAfterTake(request, bucket, others, turn)
  local state = {buckets = {bucket}, tookAt = turn, waiter = ''}
  for i = 1, math.min(#others, MAX_BUCKETS - 1) do
    charge(others[i], request.units, turn)
    table.insert(state.buckets, others[i])
  end
  local storedTurn = 0
  if turn > nowMicros() then
    storedTurn = turn
    state.waiter = request.waiter
  end
  state.member = encodeState(state.buckets, storedTurn, state.waiter)
  return state
end

function limiter.take(request, ownCounts, counts)
  local now = nowMicros()
  local state, bucket = strictestState(request, ownCounts, counts[1])
  local others = otherBuckets(request, state)
  if bucket.fullAt < state.opensAt then
    bucket.fullAt = state.opensAt
    bucket.remainder = 0
  end

  local fullAt, remainder, turn = spend(request, bucket.fullAt, bucket.remainder, state.opensAt)
  local mustWait = turn > now
  local verdict = {taken = false, turnIn = turn - now, booking = '', bookingOpensIn = bookingOpensAt(bucket, others) - now}
  local cannotBook = mustWait and verdict.bookingOpensIn > 0
  if verdict.turnIn > request.patience or cannotBook then
    verdict.nextTurnIn = verdict.turnIn
    verdict.idleIn = bucket.fullAt - now
    verdict.detail = bucket.remainder
    if state.opensAt > now then verdict.detail = OTHERS_WAIT end
    return verdict
  end

  bucket.fullAt = fullAt
  bucket.remainder = remainder
  bucket.tookAt = turn
  local newState = stateAfterTake(request, bucket, others, turn)
  for _, count in ipairs(ownCounts) do
    appendState(count, newState)
  end
  copyMainToSibling(counts)

  local _, _, nextTurn = spend(request, fullAt, remainder, turn)
  verdict.taken = true
  verdict.nextTurnIn = nextTurn - now
  verdict.idleIn = fullAt - now
  verdict.detail = remainder
  if mustWait then
    verdict.detail = OTHERS_WAIT
    verdict.booking = newState.member
  end
  return verdict
end

function limiter.giveBack(key, member)
  -- The oldest state, at rank 1, has no state before it. Removing it would forget all the units in use.
  local oldest = call('ZRANGE', key, '1', '1')[1]
  if member ~= oldest then call('ZREM', key, member) end
end

function limiter.usage(count)
  local bucket = count.state.buckets[1]
  local numerator = (bucket.fullAt - nowMicros()) * bucket.denominator + bucket.remainder
  local used = math.max(math.ceil(numerator / tonumber(bucket.period)), 0)
  return used, bucket.burst, bucket.period
end

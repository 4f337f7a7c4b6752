-- A smooth rate limiter, by the generic cell rate algorithm. A bucket is the time at which a limit is
-- full again. Each unit moves that time on, and a caller's turn comes once it is no further off than a
-- whole burst takes to come back. Such times are microseconds and a remainder, so nothing is rounded.
--
-- A count has a bucket for each limit that has lately taken units in its period. Units are charged to
-- all the buckets, each bucket refills at its own rate, and a caller is judged by its own alone.
--
-- After the marker, the members are states, of which the last one counts. The score is a rising
-- number, about the microsecond of the turn.
--
--   <full> <remainder> <terms> <turn> +<buckets> <waiter>
--
-- The first three fields are the head: the bucket with the most units in use, since release e433700
-- reads no other. Terms are '<n>/<nanoseconds>/<burst>'. If there are several buckets, all are listed,
-- the latest taker's first, as ',<full>:<remainder>:<terms>:<when its limit last took units>'. Nobody is
-- admitted before the turn, which is 0 if it was at once. A waiter's state leaves the one before it in
-- place, so that removing it gives the turn back. A legacy state, as release e433700 writes it, lacks
-- the field that starts with +.
--
-- ARGV   6 the terms; 7 what remainders are parts of; 8 and 9 the time that the units are worth;
--        10 and 11 that of a burst
-- Reply  the fifth item is the remainder of the fourth, or -1 if others wait

-- A count keeps so many buckets, those of the latest takers. It forgets one whose limit has taken
-- nothing for so many refills, so that a busy name returns to fast/smooth.lua after a deploy.
local MOST_BUCKETS, REFILLS_KEPT = 4, 10

limiter.name = 'a rate limiter'

local function newBucket(full, part, terms, tookAt)
  local n, period, burst = string.match(terms, '^(%d+)/(%d+)/(%d+)$')
  local parts = tonumber(n) * 1000
  return {
    full = full, part = part, terms = terms, tookAt = tookAt,
    n = tonumber(n), period = period, burst = tonumber(burst),
    parts = parts, unit = tonumber(period) / parts, -- the microseconds in which one unit comes back
  }
end

local function unitsInUse(bucket, at)
  return math.max(bucket.full - at + bucket.part / bucket.parts, 0) / bucket.unit
end

-- readState answers the state in a reply to ZRANGE, or nil if that has none.
local function readState(found)
  local full, part, terms, turn, rest = string.match(found[1] or '', '^(%d+) (%d+) (%d+/%d+/%d+) (%d+) (.*)$')
  if not full then return nil end
  local listed, waiter = string.match(rest, '^%+(%S*) (.*)$')
  local state = {member = found[1], score = tonumber(found[2]), legacy = not listed, waiter = waiter or rest}
  state.opensAt = math.max(tonumber(turn), clock())
  state.tookAt = math.min(state.score, state.opensAt)
  state.head = newBucket(tonumber(full), tonumber(part), terms, state.tookAt)
  state.buckets = {}
  for itsFull, itsPart, itsTerms, tookAt in string.gmatch(listed or '', ',(%d+):(%d+):([%d/]+):(%d+)') do
    table.insert(state.buckets, newBucket(tonumber(itsFull), tonumber(itsPart), itsTerms, tonumber(tookAt)))
  end
  if #state.buckets == 0 then state.buckets[1] = state.head end
  return state
end

-- beforeLegacyRefusal answers the state before the last, if the last is only a refusal. When release
-- e433700 refuses a call whose burst is below the units in use, it writes a state that shuts everybody
-- out until the excess has come back.
local function beforeLegacyRefusal(key, last)
  if not last.legacy or last.waiter ~= '' or last.opensAt == clock() then return nil end
  local before = readState(call('ZRANGE', key, '-2', '-2', 'WITHSCORES'))
  if not before or before.legacy then return nil end
  -- Had any units been taken between the two, the excess would be back later than this.
  local excessBackAt = before.head.full - last.head.burst * before.head.unit
  if math.abs(last.opensAt - excessBackAt) <= 2 then return before end
end

local function setState(count, state)
  count.exists = true
  count.state = state
  count.period = state.buckets[1].period
  count.idleAt = 0
  for _, bucket in ipairs(state.buckets) do count.idleAt = math.max(count.idleAt, bucket.full) end
end

function limiter.read(key)
  local found = try('ZRANGE', key, '-1', '-1', 'WITHSCORES')
  if not found then return nil end
  if not found[1] then return emptyCount(key, false) end
  local last = readState(found)
  if not last then return nil end
  local count = emptyCount(key, true)
  local before = beforeLegacyRefusal(key, last)
  if before then count.legacyRefusal = last.member end
  setState(count, before or last)
  return count
end

function limiter.request()
  return {
    units = tonumber(ARGV[5]), terms = ARGV[6], period = string.match(ARGV[6], '/(%d+)/'), parts = tonumber(ARGV[7]),
    cost = tonumber(ARGV[8]), costPart = tonumber(ARGV[9]), burst = tonumber(ARGV[10]), burstPart = tonumber(ARGV[11]),
  }
end

-- ownBucket answers the request's bucket in a state. A limit that has none starts with the units that
-- were in use after the latest take, up to its burst.
local function ownBucket(request, state)
  local used = 0
  for _, bucket in ipairs(state.buckets) do
    if bucket.terms == request.terms then return bucket end
    used = math.max(used, unitsInUse(bucket, state.tookAt))
  end
  local bucket = newBucket(state.tookAt + request.burst, request.burstPart, request.terms)
  local owed = math.ceil(used * bucket.unit)
  if owed <= request.burst then
    bucket.full = state.tookAt + owed
    bucket.part = 0
  end
  return bucket
end

-- strictest answers, of the states that apply to a request, the one that leaves it least, and its bucket there.
local function strictest(request, own, main)
  local states = {}
  for _, count in ipairs(own) do states[#states + 1] = count.state end
  -- Release e433700 keeps one count for all periods, so this period's units may be in its state.
  if #states == 0 and main.state and main.state.legacy then states[1] = main.state end

  local chosen, bucket = {opensAt = clock(), buckets = {}}, nil
  for _, state in ipairs(states) do
    local candidate = ownBucket(request, state)
    if not bucket or candidate.full > bucket.full or candidate.full == bucket.full and candidate.part > bucket.part then
      chosen, bucket = state, candidate
    end
  end
  return chosen, bucket or newBucket(0, 0, request.terms)
end

-- otherBuckets answers the buckets of a state that the request's units are charged to, besides its own.
local function otherBuckets(request, state)
  local others = {}
  for _, bucket in ipairs(state.buckets) do
    local refill = math.max(bucket.burst, bucket.n) * bucket.unit
    local kept = bucket.tookAt + REFILLS_KEPT * refill > clock()
    if kept and bucket.period == request.period and bucket.terms ~= request.terms then others[#others + 1] = bucket end
  end
  return others
end

-- spend answers a bucket's time and remainder after the request's units, and the turn of those units.
local function spend(request, full, part, opensAt)
  full, part = full + request.cost, part + request.costPart
  if part >= request.parts then full, part = full + 1, part - request.parts end
  local fitsAt = full - request.burst + (part > request.burstPart and 1 or 0)
  return full, part, math.max(fitsAt, opensAt)
end

-- charge takes units from another limit's bucket. That can empty the bucket, but puts it in no debt.
local function charge(bucket, units, turn)
  if bucket.full < turn then bucket.full, bucket.part = turn, 0 end
  local owed = bucket.part + math.min(units, math.max(bucket.burst - unitsInUse(bucket, turn), 0)) * tonumber(bucket.period)
  local whole = math.floor(owed / bucket.parts)
  bucket.full = bucket.full + whole
  -- Past 2^53, owed is rounded, and its remainder can be out of range.
  bucket.part = math.min(math.max(math.floor(owed - whole * bucket.parts), 0), bucket.parts - 1)
end

-- booksFrom answers when the bucket's limit may book turns: a period after the last take of any limit
-- that allows more. Nobody overtakes a booked turn, so an earlier one would hold up that limit's callers.
local function booksFrom(bucket, others)
  local from = clock()
  for _, other in ipairs(others) do
    local higher = other.n > bucket.n or other.burst > bucket.burst
    if higher then from = math.max(from, other.tookAt + math.ceil(tonumber(other.period) / 1000)) end
  end
  return from
end

local function encode(buckets, turn, waiter)
  local head = buckets[1]
  local listed = ''
  if #buckets > 1 then
    local at = math.max(turn, clock())
    for _, bucket in ipairs(buckets) do
      if unitsInUse(bucket, at) > unitsInUse(head, at) then head = bucket end
      listed = listed .. string.format(',%.0f:%.0f:%s:%.0f', bucket.full, bucket.part, bucket.terms, bucket.tookAt)
    end
  end
  return string.format('%.0f %.0f %s %.0f +%s %s', head.full, head.part, head.terms, turn, listed, waiter)
end

-- append makes a state the last of a count, and removes those that no turn can bring back.
local function append(count, state)
  prepare(count)
  local last = count.state
  if not last then
    call('ZADD', count.key, int(-clock()), MARKER, int(state.tookAt), state.member)
  else
    if count.legacyRefusal then call('ZREM', count.key, count.legacyRefusal) end
    call('ZADD', count.key, int(math.max(state.tookAt, last.score + 1)), state.member)
    if state.waiter ~= '' or last.waiter ~= '' or last.legacy then
      local past = call('ZCOUNT', count.key, '0', int(clock()))
      if past > 1 then call('ZREMRANGEBYRANK', count.key, '1', int(math.min(past - 1, BATCH))) end
    elseif last.member ~= state.member then
      call('ZREM', count.key, last.member)
    end
  end
  setState(count, state)
end

-- copyMainToSibling keeps the main key's count safe from release e433700, which turns it into a count
-- of its caller's period. That is worth a second write only once a name has several periods.
local function copyMainToSibling(counts)
  local main, several = counts[1], false
  for i = 2, #counts do
    if counts[i].period == main.period then return end
    several = several or inUse(counts[i])
  end
  if not several or not inUse(main) then return end
  local copy = claim(counts, 2)
  if copy then append(copy, main.state) end
end

function limiter.take(request, own, counts)
  local state, bucket = strictest(request, own, counts[1])
  local others = otherBuckets(request, state)

  local opensAt = state.opensAt
  if bucket.full < opensAt then bucket.full, bucket.part = opensAt, 0 end
  local full, part, turn = spend(request, bucket.full, bucket.part, opensAt)
  local waits = turn > clock()
  local booksIn = booksFrom(bucket, others) - clock()
  if turn - clock() > request.patience or waits and booksIn > 0 then
    return {0, turn - clock(), turn - clock(), bucket.full - clock(), opensAt > clock() and -1 or bucket.part, '', booksIn}
  end

  bucket.full, bucket.part = full, part
  bucket.tookAt = turn
  local taken = {buckets = {bucket}, tookAt = turn, waiter = waits and request.waiter or ''}
  for i = 1, math.min(#others, MOST_BUCKETS - 1) do
    charge(others[i], request.units, turn)
    table.insert(taken.buckets, others[i])
  end
  taken.member = encode(taken.buckets, waits and turn or 0, taken.waiter)
  for _, count in ipairs(own) do append(count, taken) end
  copyMainToSibling(counts)

  local _, _, nextTurn = spend(request, full, part, turn)
  return {1, turn - clock(), nextTurn - clock(), full - clock(), waits and -1 or part, waits and taken.member or '', booksIn}
end

function limiter.giveBack(key, member)
  -- Rank 1 is the oldest state. Without one before it, removing it would forget all that is in use.
  local oldest = call('ZRANGE', key, '1', '1')[1]
  if member ~= oldest then call('ZREM', key, member) end
end

function limiter.usage(count)
  local bucket = count.state.buckets[1]
  local owed = (bucket.full - clock()) * bucket.parts + bucket.part
  return math.max(math.ceil(owed / tonumber(bucket.period)), 0), bucket.burst, bucket.period
end

-- A window limiter. This file fills in limiter, and needs lib/counts.lua, which describes that interface.
--
-- A count is a log of the units that were taken in its period, under any limit. Each caller compares the
-- sum with its own limit. The first five members are the header. Their scores are minus their values:
--
--   rcoord:rate   the marker
--   limit         the latest taker's limit
--   span          for how long entries are kept. That is the period, unless release e433700 has used a
--                 longer one: that release keeps one log for all periods.
--   span-until    until when that span is needed
--   next-span     the longest of the shorter periods that were used meanwhile. It is the span after that.
--
-- Each other member is an entry, whose score is the moment of its turn:
--
--   <start> <units> +<notes> <waiter>
--
-- <start> is a running total of the units before the entry, so a sum needs two entries and no loop.
-- Removing a waiter's entry gives its turn back. A legacy entry is one that release e433700 wrote, and
-- has no notes. Only the last entry's notes are read. They are:
--
--   <period>                 the count's period, in microseconds
--   ,legacy=<when>           the latest legacy entry, while that is within the span
--   ,higher=<limit>@<when>   a higher limit than the latest taker's, while its last take is within the period
--
-- ARGV   6 the limit
--        7 the period, in microseconds
-- The verdict's detail is the number of units left.

local HEADER_MEMBERS = 5
local TOTAL_WRAPS_AT = 4503599627370496 -- At 2^52 the running total starts again from 0.

-- With a higher limit than this, the period is cut into this many slices, and the calls in one slice
-- share an entry. That bounds the length of the log.
local MAX_EXACT_LIMIT = 1000

limiter.name = 'a window limiter'

-- readEntry returns the entry at a rank, or nil if the member there is not an entry.
local function readEntry(key, rank)
  local member, score = unpack(call('ZRANGE', key, int(rank), int(rank), 'WITHSCORES'))
  local start, units, rest = string.match(member or '', '^(%d+) (%d+) (.*)$')
  if not start then return nil end
  local notes, waiter = string.match(rest, '^%+(%S*) (.*)$')
  return {
    member = member,
    at = tonumber(score),
    start = tonumber(start),
    units = tonumber(units),
    notes = notes,
    waiter = waiter or rest,
  }
end

-- unitsFrom returns the sum of the units from an entry to the last entry, including both.
local function unitsFrom(entry, last)
  return (last.start + last.units - entry.start) % TOTAL_WRAPS_AT
end

function limiter.readCount(key)
  local header = try('ZMSCORE', key, RATE_MARKER, 'limit', 'span', 'span-until', 'next-span') or {}
  local markerScore, limitScore, spanScore, spanUntilScore, nextSpanScore = unpack(header)
  if not markerScore or not spanScore then
    if call('EXISTS', key) == 1 then return nil end
    return emptyCount(key, false)
  end
  local count = emptyCount(key, true)
  count.limit = -tonumber(limitScore)
  count.span = -tonumber(spanScore)
  count.spanUntil = -tonumber(spanUntilScore)
  count.nextSpan = -tonumber(nextSpanScore)

  local last = readEntry(key, -1)
  if not last then return count end
  count.last = last
  count.idleAt = last.at + count.span
  if not last.notes then
    count.period = int(count.span)
    count.legacyAt = last.at
    return count
  end

  local period, otherNotes = string.match(last.notes, '^(%d+)(.*)$')
  count.period = period
  if otherNotes ~= '' then
    count.legacyAt = tonumber(string.match(otherNotes, ',legacy=(%d+)') or 0)
    local limit, at = string.match(otherNotes, ',higher=(%d+)@(%d+)')
    if limit then count.higher = {limit = tonumber(limit), at = tonumber(at)} end
  end
  return count
end

function limiter.readRequest()
  return {
    units = tonumber(ARGV[5]),
    limit = tonumber(ARGV[6]),
    period = ARGV[7],
    periodMicros = tonumber(ARGV[7]),
  }
end

-- measure sets count.used to the units in the window of the given length, including those of waiters.
-- It sets count.firstRank to the rank of the first entry in that window.
local function measure(count, periodMicros)
  count.used = 0
  count.firstRank = HEADER_MEMBERS
  if not count.last or count.last.at + periodMicros <= nowMicros() then return end
  local entriesBefore = call('ZCOUNT', count.key, '0', int(nowMicros() - periodMicros))
  count.firstRank = HEADER_MEMBERS + entriesBefore
  count.used = unitsFrom(readEntry(count.key, count.firstRank), count.last)
end

local function hasWaiter(count)
  return count.last and count.last.waiter ~= '' and count.last.at > nowMicros()
end

-- earliestTurn returns when a request's units fit in a count, behind all who wait. The count must have
-- been measured.
local function earliestTurn(count, request)
  local opensAt = nowMicros()
  if hasWaiter(count) then opensAt = count.last.at + 1 end
  if count.used + request.units <= request.limit then return opensAt end

  -- This is a binary search for the first entry that makes room when it leaves the window. That is
  -- usually the oldest entry, so the search starts there. The units of turns that were given back stay
  -- in the running total, and leave the window with the entry before them.
  local low = count.firstRank
  local high = call('ZCARD', count.key) - 1
  local probe = low
  while low < high do
    local usedAfterProbe = unitsFrom(readEntry(count.key, probe + 1), count.last)
    if usedAfterProbe + request.units <= request.limit then
      high = probe
    else
      low = probe + 1
    end
    probe = math.floor((low + high) / 2)
  end
  local roomAt = readEntry(count.key, high).at + request.periodMicros
  return math.max(opensAt, roomAt)
end

-- higherLimit returns the highest limit above the request's that has taken units within a period, with
-- the moment of its last take. It returns nil if there is none.
local function higherLimit(count, request)
  local noted = count.higher
  local stillApplies = noted and noted.limit > request.limit and noted.at + request.periodMicros > nowMicros()
  if stillApplies then return noted end
  if count.used > 0 and count.limit > request.limit then return {limit = count.limit, at = count.last.at} end
  return nil
end

-- updateSpan makes the count keep entries for the longest period that is in use, given a new take.
local function updateSpan(count, periodMicros, takenAt)
  if count.exists and count.spanUntil <= nowMicros() then
    count.span = count.nextSpan
    count.spanUntil = math.max(count.spanUntil, count.last.at) + count.nextSpan
    count.nextSpan = 1
  end
  local longerSpanNeeded = count.exists and count.span > periodMicros and count.spanUntil > nowMicros()
  if longerSpanNeeded then
    count.nextSpan = math.max(count.nextSpan, periodMicros)
  else
    count.span = periodMicros
    count.spanUntil = takenAt + periodMicros
    count.nextSpan = 1
  end
end

local function encodeNotes(count)
  local notes = count.period
  if count.legacyAt and count.legacyAt + count.span > nowMicros() then
    notes = notes .. ',legacy=' .. int(count.legacyAt)
  end
  if count.higher then
    notes = notes .. ',higher=' .. int(count.higher.limit) .. '@' .. int(count.higher.at)
  end
  return notes
end

-- newEntry returns the entry for a request's units, which follows last. If the two are merged, the new
-- entry has the units of both, and its field replaces is the member of last.
local function newEntry(last, request, turn, waiter)
  local entry = {start = 0, units = request.units, at = turn, waiter = waiter}
  if not last then return entry end

  local slice = 1
  if request.limit > MAX_EXACT_LIMIT then slice = math.ceil(request.periodMicros / MAX_EXACT_LIMIT) end
  local inSameSlice = math.floor(last.at / slice) >= math.floor(turn / slice)
  local merges = waiter == '' and inSameSlice and last.units + request.units <= request.limit
  if merges then
    entry.start = last.start
    entry.units = last.units + request.units
    entry.at = math.max(turn, last.at)
    entry.replaces = last.member
  else
    entry.start = (last.start + last.units) % TOTAL_WRAPS_AT
    entry.at = math.max(turn, last.at + 1)
  end
  return entry
end

-- writeEntry stores an entry and the header in one command. Then it removes the entries that have left
-- the span.
local function writeEntry(count, entry)
  deleteLeftovers(count)
  local command = {
    'ZADD', count.key,
    int(entry.at), entry.member,
    int(-count.limit), 'limit',
    int(-count.span), 'span',
    int(-count.spanUntil), 'span-until',
    int(-count.nextSpan), 'next-span',
  }
  if not count.exists then
    table.insert(command, int(-nowMicros()))
    table.insert(command, RATE_MARKER)
  end
  call(unpack(command))
  if entry.replaces then call('ZREM', count.key, entry.replaces) end

  local mayHaveExpired = count.exists and (count.firstRank > HEADER_MEMBERS or count.used == 0)
  if not mayHaveExpired then return end
  local expired = call('ZCOUNT', count.key, '0', int(nowMicros() - count.span))
  if expired > 0 then
    local lastRank = HEADER_MEMBERS + math.min(expired, BATCH) - 1
    call('ZREMRANGEBYRANK', count.key, int(HEADER_MEMBERS), int(lastRank))
  end
end

-- recordTake logs a request's units at their turn. The waiter is an empty text if the turn is now.
local function recordTake(count, request, turn, waiter)
  local entry = newEntry(count.last, request, turn, waiter)
  count.period = count.period or request.period
  if count.period == request.period then
    count.higher = higherLimit(count, request)
    count.limit = request.limit
  end
  updateSpan(count, request.periodMicros, entry.at)
  -- The units are padded with zeros. So a merged entry sorts after the one that it replaces, if an
  -- aborted script leaves both.
  entry.member = string.format('%.0f %013.0f +%s %s', entry.start, entry.units, encodeNotes(count), waiter)
  writeEntry(count, entry)

  count.exists = true
  count.last = entry
  count.idleAt = entry.at + count.span
  count.used = count.used + request.units
end

-- mayHaveUnitsOf reports whether the main key's log belongs to another period, but may have units of the
-- request's period too. That can be so because a legacy entry does not say what its period was.
local function mayHaveUnitsOf(main, request)
  if main.period == request.period or not main.legacyAt then return false end
  return request.periodMicros <= main.span and main.legacyAt + request.periodMicros > nowMicros()
end

-- judge measures the counts. It returns the request's turn, the microseconds until turns can be booked,
-- and whether the request is admitted.
local function judge(request, ownCounts)
  local now = nowMicros()
  local turn = now
  local bookingOpensAt = now
  local totalWouldWrap = false
  for _, count in ipairs(ownCounts) do
    measure(count, request.periodMicros)
    turn = math.max(turn, earliestTurn(count, request))
    if count.used + request.units >= TOTAL_WRAPS_AT then totalWouldWrap = true end
    -- Nobody overtakes a booked turn, so a booking now would delay the callers of a higher limit.
    local higher = count.period == request.period and higherLimit(count, request)
    if higher then bookingOpensAt = math.max(bookingOpensAt, higher.at + request.periodMicros) end
  end
  if totalWouldWrap then bookingOpensAt = math.max(bookingOpensAt, turn) end

  local cannotBook = turn > now and bookingOpensAt > now
  local admitted = turn - now <= request.patience and not cannotBook and not totalWouldWrap
  return turn, bookingOpensAt - now, admitted
end

function limiter.take(request, ownCounts, counts)
  local now = nowMicros()
  local main = counts[1]
  if mayHaveUnitsOf(main, request) then table.insert(ownCounts, main) end

  local turn, bookingOpensIn, admitted = judge(request, ownCounts)
  local mustWait = turn > now
  local waiter = ''
  if mustWait then waiter = request.waiter end

  local nextTurn = turn
  local idleAt = now
  local unitsLeft = request.limit
  local bookedMembers = {}
  for _, count in ipairs(ownCounts) do
    if admitted then
      recordTake(count, request, turn, waiter)
      if mustWait then table.insert(bookedMembers, count.last.member) end
      if count.used + request.units > request.limit then
        measure(count, request.periodMicros)
        nextTurn = math.max(nextTurn, earliestTurn(count, request))
      end
    end
    if count.last then idleAt = math.max(idleAt, count.last.at + request.periodMicros) end
    unitsLeft = math.min(unitsLeft, math.max(request.limit - count.used, 0))
    if hasWaiter(count) then unitsLeft = 0 end
  end

  return {
    taken = admitted,
    turnIn = turn - now,
    nextTurnIn = nextTurn - now,
    idleIn = idleAt - now,
    detail = unitsLeft,
    booking = table.concat(bookedMembers, '\n'),
    bookingOpensIn = bookingOpensIn,
  }
end

function limiter.giveBack(key, member)
  call('ZREM', key, member)
end

function limiter.usage(count)
  measure(count, tonumber(count.period))
  return count.used, count.limit, count.period .. '000'
end

-- A window limiter. A count is a log of the units taken in its period, by whatever limit, and each
-- caller holds the sum against its own limit. Five members keep the books, with negative scores:
--
--   rcoord:rate    the marker
--   limit          the latest taker's
--   span           for how long entries are kept. That is the period, unless release e433700 has used
--   span-until     a longer one, since it keeps one log for all periods; and until when that is needed
--   next-span      the longest of the shorter periods used meanwhile, which then takes over
--
-- Each other member is an entry, scored by the microsecond of its turn:
--
--   <start> <units> +<notes> <waiter>
--
-- start is a running total of the units before it, so that a sum takes two entries and no loop.
-- Removing a waiter's entry gives its turn back. A legacy entry, as release e433700 writes it, lacks
-- the notes. Only the last entry's are read:
--
--   <period>               the count's, in microseconds
--   ,legacy=<when>         the latest legacy entry, while that is within the span
--   ,higher=<limit>@<when> a higher limit than the latest taker's, while its last take is within the period
--
-- ARGV   6 the limit; 7 the period, in microseconds
-- Reply  the fifth item is the units left

local BOOKS = 5
local WRAP = 4503599627370496 -- 2^52, where the running total starts again
local EXACT = 1000 -- above this limit, the calls in each such part of the window share an entry

limiter.name = 'a window limiter'

local function readEntry(key, rank)
  local found = call('ZRANGE', key, int(rank), int(rank), 'WITHSCORES')
  local start, units, rest = string.match(found[1] or '', '^(%d+) (%d+) (.*)$')
  if not start then return nil end
  local notes, waiter = string.match(rest, '^%+(%S*) (.*)$')
  return {
    member = found[1], at = tonumber(found[2]), start = tonumber(start), units = tonumber(units),
    notes = notes, waiter = waiter or rest,
  }
end

-- unitsFrom answers the units of the entries from one to the last.
local function unitsFrom(entry, last) return (last.start + last.units - entry.start) % WRAP end

function limiter.read(key)
  local books = try('ZMSCORE', key, MARKER, 'limit', 'span', 'span-until', 'next-span')
  if not (books and books[1] and books[3]) then
    if call('EXISTS', key) == 1 then return nil end
    return emptyCount(key, false)
  end
  local count = emptyCount(key, true)
  count.limit = -tonumber(books[2])
  count.span = -tonumber(books[3])
  count.spanUntil = -tonumber(books[4])
  count.nextSpan = -tonumber(books[5])

  local last = readEntry(key, -1)
  if not last then return count end
  count.last = last
  count.idleAt = last.at + count.span
  if not last.notes then
    count.period = int(count.span)
    count.legacyAt = last.at
    return count
  end
  local period, more = string.match(last.notes, '^(%d+)(.*)$')
  count.period = period
  if more ~= '' then
    count.legacyAt = tonumber(string.match(more, ',legacy=(%d+)') or 0)
    local limit, at = string.match(more, ',higher=(%d+)@(%d+)')
    count.higher = limit and {limit = tonumber(limit), at = tonumber(at)}
  end
  return count
end

function limiter.request()
  return {units = tonumber(ARGV[5]), limit = tonumber(ARGV[6]), period = ARGV[7], per = tonumber(ARGV[7])}
end

-- measure notes in a count the units that lie in a window of per microseconds, those of waiters too,
-- and the rank of the first entry that does.
local function measure(count, per)
  count.used = 0
  count.first = BOOKS
  if not count.last or count.last.at + per <= clock() then return end
  count.first = BOOKS + call('ZCOUNT', count.key, '0', int(clock() - per))
  count.used = unitsFrom(readEntry(count.key, count.first), count.last)
end

local function hasWaiter(count) return count.last and count.last.waiter ~= '' and count.last.at > clock() end

-- turnIn answers when a request's units fit in a count that has been measured, behind all who wait.
local function turnIn(count, request)
  local opensAt = hasWaiter(count) and count.last.at + 1 or clock()
  if count.used + request.units <= request.limit then return opensAt end
  -- This looks for the first entry after which there is room. It is usually the oldest. Turns that
  -- were given back after it go with it.
  local low, high = count.first, call('ZCARD', count.key) - 1
  local probe = low
  while low < high do
    local fits = unitsFrom(readEntry(count.key, probe + 1), count.last) + request.units <= request.limit
    if fits then high = probe else low = probe + 1 end
    probe = math.floor((low + high) / 2)
  end
  return math.max(opensAt, readEntry(count.key, high).at + request.per)
end

-- higherLimit answers the highest limit above the request's that has taken units within a period, or nil.
local function higherLimit(count, request)
  local highest = count.higher
  if highest and (highest.limit <= request.limit or highest.at + request.per <= clock()) then highest = nil end
  if not highest and count.used > 0 and count.limit > request.limit then
    highest = {limit = count.limit, at = count.last.at}
  end
  return highest
end

-- updateSpan keeps entries for the longest period in use, given a take at a time.
local function updateSpan(count, per, at)
  if count.exists and count.spanUntil <= clock() then
    count.span = count.nextSpan
    count.spanUntil = math.max(count.spanUntil, count.last.at) + count.nextSpan
    count.nextSpan = 1
  end
  if count.exists and count.span > per and count.spanUntil > clock() then
    count.nextSpan = math.max(count.nextSpan, per)
  else
    count.span = per
    count.spanUntil = at + per
    count.nextSpan = 1
  end
end

local function encodeNotes(count)
  local notes = count.period
  if count.legacyAt and count.legacyAt + count.span > clock() then notes = notes .. ',legacy=' .. int(count.legacyAt) end
  if count.higher then notes = notes .. ',higher=' .. int(count.higher.limit) .. '@' .. int(count.higher.at) end
  return notes
end

-- record logs a request's units at their turn, and removes the entries that have left the span.
local function record(count, request, turn, waiter)
  local last = count.last
  local entry = {start = 0, units = request.units, at = turn, waiter = waiter}
  local merges = false
  if last then
    local grain = request.limit > EXACT and math.ceil(request.per / EXACT) or 1
    local sameGrain = math.floor(last.at / grain) >= math.floor(turn / grain)
    merges = waiter == '' and sameGrain and last.units + request.units <= request.limit
  end
  if merges then
    entry.start = last.start
    entry.units = last.units + request.units
    entry.at = math.max(turn, last.at)
  elseif last then
    entry.start = (last.start + last.units) % WRAP
    entry.at = math.max(turn, last.at + 1)
  end

  count.period = count.period or request.period
  if count.period == request.period then
    count.higher = higherLimit(count, request)
    count.limit = request.limit
  end
  updateSpan(count, request.per, entry.at)
  -- The units are padded, so that a merged entry sorts after the one that an aborted script has not removed.
  entry.member = string.format('%.0f %013.0f +%s %s', entry.start, entry.units, encodeNotes(count), waiter)

  prepare(count)
  local write = {
    'ZADD', count.key, int(entry.at), entry.member, int(-count.limit), 'limit',
    int(-count.span), 'span', int(-count.spanUntil), 'span-until', int(-count.nextSpan), 'next-span',
  }
  if not count.exists then
    table.insert(write, int(-clock()))
    table.insert(write, MARKER)
  end
  call(unpack(write))
  if merges then call('ZREM', count.key, last.member) end
  if count.exists and (count.first > BOOKS or count.used == 0) then
    local old = call('ZCOUNT', count.key, '0', int(clock() - count.span))
    if old > 0 then call('ZREMRANGEBYRANK', count.key, int(BOOKS), int(BOOKS + math.min(old, BATCH) - 1)) end
  end

  count.exists = true
  count.last = entry
  count.idleAt = entry.at + count.span
  count.used = count.used + request.units
end

-- mayHaveUnitsOf tells whether the main key's log, which is another period's, may have units of the
-- request's period too. A legacy entry does not say what its period was.
local function mayHaveUnitsOf(main, request)
  if main.period == request.period or not main.legacyAt then return false end
  return request.per <= main.span and main.legacyAt + request.per > clock()
end

function limiter.take(request, own, counts)
  if mayHaveUnitsOf(counts[1], request) then own[#own + 1] = counts[1] end

  local turn = clock()
  local booksFrom = clock()
  local canRecord = true
  for _, count in ipairs(own) do
    measure(count, request.per)
    turn = math.max(turn, turnIn(count, request))
    if count.used + request.units >= WRAP then canRecord = false end
    -- Nobody overtakes a booked turn, so one that was booked now would hold up the higher limit's callers.
    local higher = count.period == request.period and higherLimit(count, request)
    if higher then booksFrom = math.max(booksFrom, higher.at + request.per) end
  end
  if not canRecord then booksFrom = math.max(booksFrom, turn) end
  local booksIn = booksFrom - clock()
  local waits = turn > clock()
  local taken = canRecord and turn - clock() <= request.patience and (booksIn == 0 or not waits)

  local nextTurn, idleAt, left, members = turn, clock(), request.limit, {}
  for _, count in ipairs(own) do
    if taken then
      record(count, request, turn, waits and request.waiter or '')
      if waits then members[#members + 1] = count.last.member end
      if count.used + request.units > request.limit then
        measure(count, request.per)
        nextTurn = math.max(nextTurn, turnIn(count, request))
      end
    end
    if count.last then idleAt = math.max(idleAt, count.last.at + request.per) end
    left = hasWaiter(count) and 0 or math.min(left, math.max(request.limit - count.used, 0))
  end
  return {taken and 1 or 0, turn - clock(), nextTurn - clock(), idleAt - clock(), left, table.concat(members, '\n'), booksIn}
end

function limiter.giveBack(key, member) call('ZREM', key, member) end

function limiter.usage(count)
  measure(count, tonumber(count.period))
  return count.used, count.limit, count.period .. '000'
end

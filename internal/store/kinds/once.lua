-- Running once. The hold is the right to compute a result, which then takes the hold's place.
-- The main key is a sorted set, which no lock of any release takes for its own:
--
--   rcoord:once   WANTED; or FORGOTTEN, if the result of this run is not to be kept
--   <owner>       0 while it runs, with the lease as the key's TTL; then its result's expiry
--   =<result>     1 more than that; or !<reason>, if the work succeeded and its result is unusable
--
-- A ticket is refused with the result. If none is kept, it is refused with the last run's outcome,
-- unless its terms name that outcome. Its client knows which of the callers behind it came in time
-- to have waited for that run.
--
-- KEYS  5 the last run's outcome, which is named by the microsecond at which the run ended:
--         '<microsecond> <text>' for a failure, or 'result <microsecond> <as of> <member>' for a
--         result. That is for the calls that had begun by the microsecond <as of>.

local MARKER, WANTED, FORGOTTEN = 'rcoord:once', '-1', '-2'
local OUTCOME = KEYS[5]

local run -- form: none, running, kept or other; owner; expiry; forgotten
local function look()
  if run then return run end
  local marker = try('ZSCORE', KEY, MARKER)
  if marker then
    local owner = call('ZRANGE', KEY, '1', '1', 'WITHSCORES')
    local expiry = tonumber(owner[2])
    run = {form = expiry > 0 and 'kept' or 'running', owner = owner[1], expiry = expiry, forgotten = marker == FORGOTTEN}
    if expiry > 0 and expiry < now() then -- An aborted finish leaves the result the TTL of the lease.
      call('DEL', KEY)
      run = {form = 'none'}
    end
  else
    run = {form = call('EXISTS', KEY) == 0 and 'none' or 'other'}
  end
  return run
end

local function runs(t) return look().form == 'running' and run.owner == t.owner end

local function delete()
  call('DEL', KEY)
  run = {form = 'none'}
end

function store.left(t)
  if not runs(t) then return nil end
  local ttl = call('PTTL', KEY)
  return math.max(ttl, 0), ttl == -1
end

function store.set(_, ms) call('PEXPIRE', KEY, int(ms)) end

function store.drop(t)
  if not runs(t) then return false end
  delete()
  return true
end

-- age answers how many microseconds ago a moment was.
local function age(moment) return int(math.abs(clock() - tonumber(moment))) end

-- readOutcome answers the last run's outcome, as its name and the refusal that tells of it.
local function readOutcome()
  local text = call('GET', OUTCOME) or ''
  local _, headerEnd, name, asOf = string.find(text, '^result (%d+) (%d+) ')
  if name then
    return {name = name, refusal = 'SHARED ' .. name .. ' ' .. age(asOf) .. ' ' .. string.sub(text, headerEnd + 1)}
  end
  local failedAt, failure = string.match(text, '^(%d+) (.*)$')
  if failedAt then
    return {name = failedAt, refusal = 'FAILED ' .. failedAt .. ' ' .. age(failedAt) .. ' ' .. failure}
  end
  return {}
end

local outcome -- nil until it has been read
local sent = false -- the result or the outcome, which may be long, is in this script's reply
function store.validate(t)
  if look().form == 'other' then return clash('a once') end
  if run.form ~= 'kept' then
    if t.trying then return nil end
    outcome = outcome or readOutcome()
    if not outcome.name or outcome.name == t.terms then return nil end
  end
  if sent or not t.verb then return 'SAME' end
  sent = true
  if run.form ~= 'kept' then return outcome.refusal end
  return 'KEPT ' .. (call('ZRANGE', KEY, '2', '2')[1] or '=')
end

function store.admit(t, ms)
  if look().form ~= 'none' then return false end
  call('ZADD', KEY, WANTED, MARKER, '0', t.owner)
  store.set(t, ms)
  run = {form = 'running', owner = t.owner}
  return true
end

function store.nextChange()
  if look().form ~= 'running' then return -1, 0 end
  local ttl = call('PTTL', KEY)
  return ttl == -2 and 0 or ttl, ttl == -1 and 2 or 0
end

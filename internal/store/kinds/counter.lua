-- The counter: Redisson's RSemaphore. What is taken has no lease to bring it back, so nothing
-- is granted to a client that may be dead: the head is woken, and takes for itself.
--
-- marks  took <owner>  this ticket has had its share, and leaving gives it back

local CHANNEL = redisson('redisson_sc')

local function changed()
  call('HSET', META, 'kind', 'counter')
  call('PEXPIRE', META, int(MONTH))
end

function store.left(t) return marked('took ' .. t.owner) and 0 end

-- Only so that there is a write for the replicas to acknowledge.
function store.set() call('PEXPIRE', MARKS, WINDOW) end

function store.drop(t)
  if call('ZREM', MARKS, 'took ' .. t.owner) == 0 or not read('counter') then return false end
  call('INCRBY', KEY, int(t.weight))
  return true
end

function store.vet()
  local _, refusal = read('counter')
  return refusal
end

function store.admit(t)
  if tonumber(call('GET', KEY) or 0) < t.weight then return false end
  if t.inbox ~= store.caller then
    tell(t, 'w', '0')
    return false
  end
  call('DECRBY', KEY, int(t.weight))
  mark('took ' .. t.owner, WINDOW)
  changed()
  return true
end

function store.outlook() return -1, 1 end

-- Java's listener throws on a negative number.
function store.settled()
  local value = call('GET', KEY)
  if value and tonumber(value) > 0 then announce(CHANNEL, value) end
end

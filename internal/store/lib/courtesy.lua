-- Standing back for those who do not queue with us, and whom unbroken hand-off would starve.
--
-- marks  gap       until then a free lock is left to the others
--        stretch   until then no new gap begins
--        poller    a NewSetNX lock was refused lately
--        stranger  and it was someone else's code that held the key

local CHANNEL = redisson('redisson_lock__channel')

local remaining
local function gap()
  remaining = remaining or marked('gap') or 0
  return remaining
end

local function standBack(theirs, mine)
  mark('stretch', theirs + mine)
  mark('gap', theirs)
  remaining = theirs
end

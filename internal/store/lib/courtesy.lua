-- Standing back for those who do not queue with us, and whom unbroken hand-off would starve.
--
-- marks  gap        until then the queue leaves a free lock to the others
--        setnx-gap  until then NewSetNX locks do
--        stretch    until then no new gap of either kind begins
--        poller     a NewSetNX lock was refused lately
--        stranger   and it was someone else's code that held the key

local CHANNEL = redisson('redisson_lock__channel')

local function gapMark() return store.unqueued and 'setnx-gap' or 'gap' end

local remaining
local function gap()
  remaining = remaining or marked(gapMark()) or 0
  return remaining
end

local function standBack(theirs, mine)
  mark('stretch', theirs + mine)
  mark(gapMark(), theirs)
  remaining = theirs
end

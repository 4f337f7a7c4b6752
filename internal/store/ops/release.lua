-- Ends a hold, and hands over to whoever is next. If it is given only the main key, it only ends the
-- hold. It needs a kind and lib/queue.lua.
--
-- The variable dropped is declared before the prelude. fast/release.lua may have set it.
--
-- ARGV   3 the owner
--        4 its weight
-- Reply  0, or NO_HOLD

local holder = {owner = ARGV[3], weight = tonumber(ARGV[4])}

if not dropped then dropped = kind.dropHold(holder) end

-- The queue is served even if there was no hold, because an aborted copy of this request may have
-- ended the hold and done no more.
if dropped or QUEUE then serveAfterRelease(dropped == 'announced') end

if not dropped then return NO_HOLD end
return 0

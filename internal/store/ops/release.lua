-- Ends a hold and hands over to whoever is next. With one key it only ends the hold.
--
-- ARGV   3 owner; 4 weight
-- Reply  0, or -1 if the owner had no hold

if not dropped and not store.drop({owner = ARGV[3], weight = tonumber(ARGV[4])}) then return -1 end
settle()
return 0

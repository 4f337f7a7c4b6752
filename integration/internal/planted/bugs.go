package planted

// The bugs that let two hold a lock at once. Both the fault suite and the simulator have to find them.
var (
	// NoOwnerCheck has a release that is sent again, because its reply was lost, end the next holder's hold.
	NoOwnerCheck = Bug{
		Name: "no-owner-check", File: "internal/store/fast/release.lua", Old: "local dropped",
		New: `if string.find(KEYS[1], %q, 1, true) and redis.call('TYPE', KEYS[1]).ok == 'hash' then ARGV[3] = redis.call('HKEYS', KEYS[1])[1] end
			local dropped`,
	}
	// NoExpiryTimer has nothing close Done when the lease runs out. Err still reads the clock.
	NoExpiryTimer = Bug{
		Name: "no-expiry-timer", File: "internal/engine/renew.go", Old: "func (g *Grant) tick(now time.Time) {",
		New: `func (g *Grant) tick(now time.Time) {
			if g.lease.Expired(now) && planted.Contains(g.Claim().Key, %q) {
				return
			}`,
	}
	// StaleGrant counts a grant's TTL from when it arrived.
	StaleGrant = Bug{
		Name: "stale-grant", File: "internal/engine/confirm.go", Old: "func (a *Acquisition) Served(now time.Time) {",
		New: "func (a *Acquisition) Served(now time.Time) {\nif planted.Contains(a.object.Key, %q) { a.waiter.Validity.Since = now }",
	}
)

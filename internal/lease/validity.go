package lease

import "time"

// Validity says that a hold lasts for at least TTL from Since.
type Validity struct {
	Since time.Time
	TTL   time.Duration
}

// Deadline returns the last moment at which v can be relied on.
func (v Validity) Deadline() time.Time {
	clockDrift := v.TTL / 100 // The two clocks may differ in rate by 1%.
	lateTimer := min(v.TTL/5, 100*time.Millisecond)
	return v.Since.Add(v.TTL - clockDrift - lateTimer)
}

// Stale reports whether so little is left of a grant for a lease of ttl that Redis has to be
// asked before it is used.
func (v Validity) Stale(now time.Time, ttl time.Duration) bool {
	left := v.Deadline().Sub(now)
	return left < min(v.TTL, ttl)/3
}

// atMost returns v with a TTL no longer than ttl.
func (v Validity) atMost(ttl time.Duration) Validity {
	return Validity{Since: v.Since, TTL: min(v.TTL, ttl)}
}

package lease

import (
	"time"

	"github.com/rcoord/rcoord/internal/timeheap"
)

// The bounds of a lease.
const (
	Shortest = 100 * time.Millisecond
	Longest  = 10 * 365 * 24 * time.Hour
)

const (
	// raiseAfter is when a hold that has only a hand-off TTL gets its full lease. A shorter hold
	// saves that request.
	raiseAfter = 50 * time.Millisecond
	// trackAfter is when a hold has lasted long enough to be worth watching for removal.
	trackAfter = 500 * time.Millisecond
	// lookEvery is how often a hold that is not renewed asks whether it still exists.
	lookEvery = 10 * time.Second
	// maxRetryPause is the longest pause after a request that has failed.
	maxRetryPause = 250 * time.Millisecond
)

// Action is what a lease wants done.
type Action uint8

// The actions. After Renew or Look, a lease wants no other request until that one is Answered or
// has Failed.
const (
	None  Action = iota
	Track        // Watch the key for removal.
	Renew        // Raise the TTL.
	Look         // Ask whether the hold still exists.
)

// Lease is the timing of one hold.
type Lease struct {
	ttl     time.Duration
	period  time.Duration // between the periodic requests
	renewed bool          // The periodic requests are renewals. Otherwise they are looks.

	deadline   time.Time
	periodicAt time.Time // when the next periodic request is due
	lookAt     time.Time // when an extra look is due; zero unless the hold is suspect
	trackAt    time.Time // when Track is due; zero after that
	inFlight   Action    // Renew, Look or None
	handOff    bool
}

// Start returns a lease of ttl for a hold that is valid for v. seed spreads the requests of holds
// that start together.
func Start(now time.Time, ttl time.Duration, renewed bool, v Validity, seed uint64) Lease {
	v = v.atMost(ttl) // A minimum hold keeps the key for longer than the lease.
	period := lookEvery
	if renewed {
		period = ttl / 3
	}
	period = withJitter(period, seed)

	l := Lease{
		ttl:        ttl,
		period:     period,
		renewed:    renewed,
		deadline:   v.Deadline(),
		periodicAt: v.Since.Add(period),
		trackAt:    now.Add(trackAfter),
	}
	hasFullTTL := v.TTL >= ttl.Truncate(time.Millisecond) // Redis counts in whole milliseconds.
	if renewed && !hasFullTTL {
		l.handOff = true
		l.periodicAt = now.Add(min(raiseAfter, v.TTL/6))
	}
	return l
}

// withJitter shortens a period by up to a tenth. It uses no random source, so that the simulator
// can replay a run.
func withJitter(period time.Duration, seed uint64) time.Duration {
	// Fibonacci hashing spreads consecutive seeds evenly over 0 to 1023.
	steps := seed * 0x9e3779b97f4a7c15 >> 54
	const stepsPerPeriod = 10 * 1024
	return period - period/stepsPerPeriod*time.Duration(steps) //nolint:gosec // Ten bits cannot overflow.
}

// Deadline returns when the hold is lost, unless Redis says more before then.
func (l *Lease) Deadline() time.Time { return l.deadline }

// Expired reports whether the deadline has passed.
func (l *Lease) Expired(now time.Time) bool { return !now.Before(l.deadline) }

// AwaitsFullTTL reports whether the hold has yet to be raised to its full lease.
func (l *Lease) AwaitsFullTTL() bool { return l.handOff }

// Next returns when Tick has something to do, or the lease expires.
func (l *Lease) Next() time.Time {
	next := timeheap.Earlier(l.deadline, l.trackAt)
	if l.inFlight != None {
		return next
	}
	nextRequest := timeheap.Earlier(l.periodicAt, l.lookAt)
	return timeheap.Earlier(next, nextRequest)
}

// Tick returns the next thing that is due.
func (l *Lease) Tick(now time.Time) Action {
	switch {
	case l.Expired(now) || now.Before(l.Next()):
		return None
	case !l.trackAt.IsZero() && !now.Before(l.trackAt):
		l.trackAt = time.Time{}
		return Track
	case l.renewed && !now.Before(l.periodicAt):
		l.beginRequest(Renew)
		return Renew
	default:
		l.beginRequest(Look)
		return Look
	}
}

func (l *Lease) beginRequest(request Action) {
	l.inFlight = request
	l.lookAt = time.Time{} // A renewal also finds out whether the hold exists.
}

// Suspect has Redis asked about the hold at once, and again until it answers.
func (l *Lease) Suspect(now time.Time) { l.lookAt = now }

// Answered takes in Redis's reply that the hold exists. Only a renewal moves the deadline.
func (l *Lease) Answered(now time.Time, v Validity) {
	if l.inFlight == Renew {
		l.Prolong(now, v.atMost(l.ttl))
		l.handOff = false
	}
	if !l.isExtraLookInFlight() {
		l.periodicAt = v.Since.Add(l.period)
	}
	l.inFlight = None
}

// Failed has the request made again after a pause.
func (l *Lease) Failed(now time.Time) {
	retryAt := now.Add(min(l.ttl/20, maxRetryPause))
	if l.isExtraLookInFlight() {
		l.lookAt = retryAt
	} else {
		l.periodicAt = retryAt
		l.lookAt = time.Time{} // The retry answers that too, and a look at once would skip the pause.
	}
	l.inFlight = None
}

// isExtraLookInFlight reports whether the request in flight cannot count as the periodic one. The
// next renewal then has to stay when it is.
func (l *Lease) isExtraLookInFlight() bool { return l.renewed && l.inFlight == Look }

// Prolong moves the deadline to that of v, if that is later and the lease has not expired.
func (l *Lease) Prolong(now time.Time, v Validity) {
	deadline := v.Deadline()
	if !l.Expired(now) && deadline.After(l.deadline) {
		l.deadline = deadline
	}
}

// Shorten is to be called before a request that gives the hold a TTL of d is sent. Redis may run
// that request without the client's ever hearing so.
func (l *Lease) Shorten(now time.Time, d time.Duration) {
	v := Validity{Since: now, TTL: d.Truncate(time.Millisecond)}
	l.deadline = timeheap.Earlier(l.deadline, v.Deadline())
}

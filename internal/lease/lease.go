// Package lease decides when a hold is renewed and when it is lost. It has no clock: the caller
// gives it the time, and carries out what it answers.
//
// Redis counts a TTL from when it runs a request, which is no earlier than when the request
// was sent. So a deadline of (sent + TTL - margin) on the local monotonic clock comes first,
// whatever the network does. Only an answer from Redis moves that deadline later, and nothing
// revives a lease once it has passed.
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
	// raiseAfter is when a hold that has only a hand-off TTL gets its full lease.
	raiseAfter = 50 * time.Millisecond
	// trackAfter is when a hold has lasted long enough to be worth watching for removal.
	trackAfter = 500 * time.Millisecond
	// lookEvery is how often a hold asks whether it still exists, if no renewal does so sooner.
	lookEvery = 10 * time.Second
	maxRetry  = 250 * time.Millisecond
)

// Validity says that a hold lasts for at least TTL from Since.
type Validity struct {
	Since time.Time
	TTL   time.Duration
}

// Deadline returns the last moment at which v can be relied on. The margin allows for clocks
// that differ in rate by 1%, and for a timer that fires late.
func (v Validity) Deadline() time.Time {
	return v.Since.Add(v.TTL - v.TTL/100 - min(v.TTL/5, 100*time.Millisecond))
}

// Stale reports whether so little is left of a grant for a lease of ttl that Redis has to be
// asked before it is used.
func (v Validity) Stale(now time.Time, ttl time.Duration) bool {
	return v.Deadline().Sub(now) < min(v.TTL, ttl)/3
}

// Action is what a lease wants done.
type Action uint8

// The actions. After Renew or Look it wants no other request until that is Answered or has Failed.
const (
	None  Action = iota
	Track        // watch the key for removal
	Renew        // raise the TTL
	Look         // ask whether the hold still exists
)

// Lease is the timing of one hold.
type Lease struct {
	ttl     time.Duration
	period  time.Duration // between requests
	renewed bool

	deadline time.Time
	askAt    time.Time // the next periodic request's
	lookAt   time.Time // zero unless the key has looked different since the last request left
	trackAt  time.Time // zero once tracking
	asking   Action    // in flight
	handOff  bool
}

// Start returns a lease of ttl for a hold that is valid for v. seed spreads the requests of holds
// that start together.
func Start(now time.Time, ttl time.Duration, renewed bool, v Validity, seed uint64) Lease {
	v.TTL = min(v.TTL, ttl) // A minimum hold keeps the key for longer than the lease.
	l := Lease{ttl: ttl, period: lookEvery, renewed: renewed, deadline: v.Deadline(), trackAt: now.Add(trackAfter)}
	if renewed {
		l.period = ttl / 3
	}
	l.period -= l.period / 10240 * time.Duration(seed*0x9e3779b97f4a7c15>>54) //nolint:gosec // Ten bits: up to a tenth.
	l.askAt = v.Since.Add(l.period)
	if l.handOff = renewed && v.TTL < ttl.Truncate(time.Millisecond); l.handOff {
		l.askAt = now.Add(min(raiseAfter, v.TTL/6))
	}
	return l
}

// Deadline returns when the hold is lost, unless Redis says more before then.
func (l *Lease) Deadline() time.Time { return l.deadline }

// Expired reports whether the deadline has passed.
func (l *Lease) Expired(now time.Time) bool { return !now.Before(l.deadline) }

// HandOff reports whether the hold has yet to be raised to its full lease.
func (l *Lease) HandOff() bool { return l.handOff }

// Next returns when Tick has something to do.
func (l *Lease) Next() time.Time {
	next := timeheap.Earlier(l.deadline, l.trackAt)
	if l.asking != None {
		return next
	}
	return timeheap.Earlier(next, timeheap.Earlier(l.askAt, l.lookAt))
}

// Tick returns the next thing that is due.
func (l *Lease) Tick(now time.Time) Action {
	switch {
	case l.Expired(now) || now.Before(l.Next()):
		return None
	case !l.trackAt.IsZero() && !now.Before(l.trackAt):
		l.trackAt = time.Time{}
		return Track
	}
	if l.asking, l.lookAt = Look, (time.Time{}); l.renewed && !now.Before(l.askAt) {
		l.asking = Renew
	}
	return l.asking
}

// Suspect has Redis asked about the hold at once, and until it answers.
func (l *Lease) Suspect(now time.Time) { l.lookAt = now }

// Answered takes in Redis's word that the hold exists. A look moves no deadline: its answer may
// be older than an Extend, or tell of a renewal that the replicas lack.
func (l *Lease) Answered(now time.Time, v Validity) {
	if l.asking == Renew {
		l.Prolong(now, Validity{v.Since, min(v.TTL, l.ttl)})
		l.handOff = false
	}
	if l.asking == Renew || !l.renewed {
		l.askAt = v.Since.Add(l.period)
	}
	l.asking = None
}

// Failed has the request made again after a pause.
func (l *Lease) Failed(now time.Time) {
	retry := now.Add(min(l.ttl/20, maxRetry))
	if l.asking == Look && l.renewed {
		l.lookAt = retry
	} else {
		l.askAt, l.lookAt = retry, time.Time{}
	}
	l.asking = None
}

// Prolong moves the deadline to that of v, if that is later and the lease has not expired.
func (l *Lease) Prolong(now time.Time, v Validity) {
	if deadline := v.Deadline(); !l.Expired(now) && deadline.After(l.deadline) {
		l.deadline = deadline
	}
}

// Shorten is for a request that gives the hold d: Redis may do that without our ever hearing so.
func (l *Lease) Shorten(now time.Time, d time.Duration) {
	l.deadline = timeheap.Earlier(l.deadline, Validity{now, d.Truncate(time.Millisecond)}.Deadline())
}

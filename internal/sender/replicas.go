package sender

import "time"

const (
	// silentReplica is how long a replica may acknowledge nothing before it counts as gone. A hold
	// with the default lease has 20 s to renew, so it outlasts this.
	silentReplica = 10 * time.Second
	// promotionGrace is how long writes are held back after a primary's last replica has
	// disconnected, or under Sentinel any replica. A replica also disconnects when it is promoted,
	// and the old primary then takes writes, which are lost, until the client hears of the failover.
	promotionGrace = 2500 * time.Millisecond
	// Writes do not wait for a replica that was slower than the others: for shortestExcuse, and for
	// twice as long each time that it is still slow.
	shortestExcuse, longestExcuse = time.Second, 10 * time.Second
)

// Need says whether a primary's writes have to wait for a replica.
type Need uint8

// The needs.
const (
	Unasked Need = iota // the primary has yet to say which replicas it has
	Leaving             // a replica has just disconnected; see promotionGrace
	Needed
	Unneeded
)

// Decided reports whether writes can be sent. Until then they are held back.
func (n Need) Decided() bool { return n == Needed || n == Unneeded }

// census is what a primary has said of its replicas.
type census struct {
	connected int           // those that have received their data
	proven    int           // of those, the ones that have acknowledged something, and so are not still loading it
	hadOne    bool          // the primary has had a replica lately
	silentFor time.Duration // how long none has acknowledged anything, at least; 0 if not known
	age       time.Duration // how long before it arrived the census was true
	// The primary's replication id, and the one that it had as a replica, if the server tells.
	id, formerID string
}

// replicas is what a client knows of one primary's replicas. It reads no clock and does no I/O.
//
// One acknowledgement is enough when the primary dies, since the replica with the most data is then
// promoted. But in a planned failover, Sentinel promotes a replica while the primary still takes
// writes, and another replica still acknowledges them. So under Sentinel a write gives every replica a
// moment to acknowledge it. If one does not, a census tells whether it is only slow, or has left.
type replicas struct {
	underSentinel bool

	counted      bool
	hasHistory   bool // the client knows what the primary had before the next census
	id           string
	connected    int
	proven       int
	onTrial      bool      // no replica is proven, and the first trial write is on its way
	missingSince time.Time // when a replica was found to have disconnected; zero once it is back
	silentSince  time.Time // since when no connected replica has acknowledged anything; zero if one answers
	answeredAt   time.Time // when the last WAIT that a replica answered was sent

	recountAfter time.Time     // writes are held back for a census that begins at this time or later
	inStep       int           // how many acknowledged the write that asked for that census
	inStepUntil  time.Time     // until then, writes expect no more than that
	excuse       time.Duration // how long that was the last time; 0 once all have acknowledged a write
}

func (r *replicas) need(now time.Time) Need {
	switch {
	case !r.counted:
		return Unasked
	case r.onTrial && !r.missingSince.IsZero() && !now.Before(r.graceEnd()):
		return Unneeded // Writes that the grace has held back cannot wait for the trial as well.
	case r.onTrial:
		return Unasked
	case r.silent() && now.Sub(r.silentSince) >= silentReplica:
		return Unneeded
	case now.Before(r.graceEnd()):
		return Leaving
	case r.connected == 0:
		return Unneeded
	case r.recounting():
		return Unasked
	}
	return Needed
}

// expected returns how many replicas a write gives a moment to acknowledge it.
func (r *replicas) expected(now time.Time) int {
	switch {
	case !r.underSentinel:
		return 1
	case now.Before(r.inStepUntil):
		return max(min(r.inStep, r.connected), 1)
	}
	return max(r.connected, 1)
}

func (r *replicas) silent() bool { return !r.silentSince.IsZero() }

func (r *replicas) recounting() bool { return !r.recountAfter.IsZero() }

func (r *replicas) graceEnd() time.Time { return r.missingSince.Add(promotionGrace) }

// count takes in a census, which was asked for at began and has arrived now.
func (r *replicas) count(began, now time.Time, c census) {
	at := now.Add(-c.age)
	if r.id != "" && r.id == c.formerID {
		// The replica has been promoted. What was known was about the old primary.
		*r = replicas{underSentinel: r.underSentinel, hasHistory: true}
	}
	switch {
	case r.mayHavePromoted(c):
		// Sentinel moves the replicas one by one, and announces the new primary only after the last.
		r.missingSince = at
	case c.connected > r.connected:
		r.arrive(at, c)
	case c.connected > 0 && c.proven == 0 && r.proven > 0 && r.need(now) != Unneeded:
		// It has restarted between two censuses, and may be loading its data.
		r.missingSince = at
		r.onTrial = true
	}
	if r.recounting() && !began.Before(r.recountAfter) {
		r.recountAfter = time.Time{}
		if r.inStep > 0 && c.connected >= r.connected {
			r.excuse = min(max(2*r.excuse, shortestExcuse), longestExcuse)
			r.inStepUntil = now.Add(r.excuse)
		}
	}
	r.counted = true
	r.hasHistory = true
	r.id = c.id
	r.connected = c.connected
	r.proven = c.proven
	if c.connected > 0 && c.silentFor > 0 {
		r.unanswered(at.Add(-c.silentFor))
	}
}

// mayHavePromoted reports whether a census lacks a replica that may have left to become the primary.
func (r *replicas) mayHavePromoted(c census) bool {
	if !r.underSentinel {
		return c.connected == 0 && r.connected > 0
	}
	if !r.hasHistory {
		return c.connected == 0 && c.hadOne
	}
	return c.connected < r.connected
}

// arrive takes in that a replica has connected. If it is the only one and is new, it may need minutes
// to load its data, so it counts as gone until it has answered. One that was there before the client
// looked, or was only away for a moment, counts at once; if it is unproven, after one trial.
func (r *replicas) arrive(now time.Time, c census) {
	isNew := r.need(now) == Unneeded
	inGrace := now.Before(r.graceEnd())
	switch {
	case r.connected > 0:
	case isNew:
		r.awaitFirstAnswer(now)
	default:
		r.onTrial = c.proven == 0
	}
	if !r.onTrial || !inGrace {
		r.missingSince = time.Time{}
	}
}

// recount holds the writes back until a census that begins at a time or later has arrived. inStep is
// how many replicas acknowledged the write that raised the doubt.
func (r *replicas) recount(after time.Time, inStep int) {
	r.recountAfter = after
	r.inStep = inStep
	r.inStepUntil = time.Time{}
}

func (r *replicas) awaitFirstAnswer(now time.Time) { r.silentSince = now.Add(-silentReplica) }

// trialEnded follows a trial write, whether or not it was answered.
func (r *replicas) trialEnded(now time.Time) {
	if r.onTrial {
		r.endTrial()
		r.awaitFirstAnswer(now)
	}
}

func (r *replicas) endTrial() {
	r.onTrial = false
	if r.connected > 0 {
		r.missingSince = time.Time{} // It is back.
	}
}

// answered takes in that so many replicas have answered a WAIT that was sent at a time.
func (r *replicas) answered(sent time.Time, count int) {
	r.endExcuse(count)
	r.answeredAt = sent
	if r.onTrial {
		r.endTrial()
	}
	r.silentSince = time.Time{}
}

// endExcuse has writes wait for all replicas again, if so many as there are have answered a WAIT.
func (r *replicas) endExcuse(answered int) {
	if answered >= r.connected {
		r.excuse = 0
		r.inStepUntil = time.Time{}
	}
}

// unanswered takes in that no replica has acknowledged anything since a time.
func (r *replicas) unanswered(since time.Time) {
	if since.Before(r.answeredAt) {
		return
	}
	if !r.silent() || since.Before(r.silentSince) {
		r.silentSince = since
	}
}

package topology

import "time"

const (
	// SilentReplicaLimit is how long a replica may acknowledge nothing before it counts as gone. A hold
	// with the default lease has 20 s to renew, so it outlasts this.
	SilentReplicaLimit = 10 * time.Second
	// promotionGrace is how long writes are held back after a primary's last replica has disconnected, or
	// under Sentinel any replica. A replica also disconnects when it is promoted. The old primary then takes
	// writes, which are lost, until the client hears of the failover.
	promotionGrace = 2500 * time.Millisecond
	// Writes do not wait for a replica that was slower than the others. That lasts for minSkipPeriod, and
	// twice as long each time that the replica is still slow, up to maxSkipPeriod.
	minSkipPeriod = time.Second
	maxSkipPeriod = 10 * time.Second
)

// Need says whether a primary's writes have to wait for a replica.
type Need uint8

// The needs. The package's comment says when each applies.
const (
	Unasked  Need = iota // the answer to a census or a trial write is outstanding
	Leaving              // a replica has just disconnected; see promotionGrace
	Needed               // writes wait for a replica
	Unneeded             // writes do not
)

// Decided reports whether writes can be sent. Until then they are held back.
func (n Need) Decided() bool { return n == Needed || n == Unneeded }

// Replicas is what a client knows about one primary's replicas. It reads no clock and does no I/O.
// The zero Replicas knows nothing.
//
// One acknowledgement is enough when the primary dies, since the replica with the most data is then
// promoted. But in a planned failover, Sentinel promotes a replica while the primary still takes
// writes, and another replica still acknowledges them. So under Sentinel a write gives every replica a
// moment to acknowledge it. If one does not, a census tells whether it is only slow, or has left.
type Replicas struct {
	UnderSentinel bool

	// From the last census.
	hasCensus  bool
	hasHistory bool // connected can be compared with the next census, even if hasCensus is false
	primaryID  string
	connected  int
	proven     int

	onTrial      bool      // no replica is proven, and the first trial write has not ended
	missingSince time.Time // when a replica was found to have disconnected; zero once it is back
	silentSince  time.Time // since when no connected replica has acknowledged anything; zero if one answers
	answeredAt   time.Time // when the last WAIT that a replica answered was sent

	// For telling a slow replica from one that has left.
	recountAfter  time.Time     // writes are held back for a census that begins at this time or later
	fastReplicas  int           // how many acknowledged the write that led to that census
	skipSlowUntil time.Time     // until then, writes expect no more than fastReplicas
	skipPeriod    time.Duration // how long that lasted the last time; 0 once all have acknowledged a write
}

// Need returns whether writes have to wait for a replica.
func (r *Replicas) Need(now time.Time) Need {
	graceIsOver := !r.missingSince.IsZero() && !r.inGrace(now)
	switch {
	case !r.hasCensus:
		return Unasked
	case r.onTrial && graceIsOver:
		return Unneeded // Writes that the grace has held back have no time to wait for the trial as well.
	case r.onTrial:
		return Unasked
	case r.isSilent() && now.Sub(r.silentSince) >= SilentReplicaLimit:
		return Unneeded
	case r.inGrace(now):
		return Leaving
	case r.connected == 0:
		return Unneeded
	case r.Recounting():
		return Unasked
	}
	return Needed
}

// Expected returns how many replicas get a moment to acknowledge a write.
func (r *Replicas) Expected(now time.Time) int {
	if !r.UnderSentinel {
		return 1
	}
	expected := r.connected
	if now.Before(r.skipSlowUntil) {
		expected = min(expected, r.fastReplicas)
	}
	return max(expected, 1)
}

// HasCensus reports whether the first census is no longer awaited.
func (r *Replicas) HasCensus() bool { return r.hasCensus }

// PrimaryID returns the primary's replication id, or "" if it is not known.
func (r *Replicas) PrimaryID() string { return r.primaryID }

// Connected returns how many replicas the last census found.
func (r *Replicas) Connected() int { return r.connected }

// HasOrHadOne reports whether a replica is connected, or has disconnected and not come back.
func (r *Replicas) HasOrHadOne() bool { return r.connected > 0 || !r.missingSince.IsZero() }

// NeedsTrial reports whether only a trial write can show that a connected replica answers.
func (r *Replicas) NeedsTrial() bool { return r.connected > 0 && (r.isSilent() || r.onTrial) }

// Recounting reports whether the census that Recount asked for is still awaited.
func (r *Replicas) Recounting() bool { return !r.recountAfter.IsZero() }

// GraceEnd returns when the promotion grace ends. That is long past if no replica is missing.
func (r *Replicas) GraceEnd() time.Time { return r.missingSince.Add(promotionGrace) }

func (r *Replicas) inGrace(now time.Time) bool { return now.Before(r.GraceEnd()) }

func (r *Replicas) isSilent() bool { return !r.silentSince.IsZero() }

// RecordCensus takes in a census that was asked for at began, and has arrived now.
func (r *Replicas) RecordCensus(began, now time.Time, c Census) {
	trueAt := now.Add(-c.Age)
	if r.primaryID != "" && r.primaryID == c.FormerID {
		// A replica has been promoted, and has answered. What was known was about the old primary.
		r.Forget()
		r.hasHistory = true
	}
	switch {
	case r.mayHavePromoted(c):
		// The grace starts again for each replica: Sentinel moves them one by one, and announces the new
		// primary only after the last.
		r.missingSince = trueAt
	case c.Connected > r.connected:
		r.recordArrival(trueAt, c)
	case r.hasRestarted(now, c):
		r.missingSince = trueAt
		r.onTrial = true
	}
	if r.Recounting() && !began.Before(r.recountAfter) {
		r.finishRecount(now, c)
	}
	r.hasCensus = true
	r.hasHistory = true
	r.primaryID = c.ID
	r.connected = c.Connected
	r.proven = c.Proven
	if c.Connected > 0 && c.SilentFor > 0 {
		r.RecordSilence(trueAt.Add(-c.SilentFor))
	}
}

// mayHavePromoted reports whether a census lacks a replica that may have left to become the primary.
func (r *Replicas) mayHavePromoted(c Census) bool {
	if !r.UnderSentinel {
		return c.Connected == 0 && r.connected > 0
	}
	if !r.hasHistory {
		return c.Connected == 0 && c.HadOne
	}
	return c.Connected < r.connected
}

// hasRestarted reports whether a replica that writes depend on has restarted between two censuses.
// It may then still be loading its data.
func (r *Replicas) hasRestarted(now time.Time, c Census) bool {
	noLongerProven := c.Connected > 0 && c.Proven == 0 && r.proven > 0
	return noLongerProven && r.Need(now) != Unneeded
}

// recordArrival takes in that a replica has connected.
func (r *Replicas) recordArrival(now time.Time, c Census) {
	switch {
	case r.connected > 0:
		// Writes already have a replica to wait for.
	case r.Need(now) == Unneeded:
		// It is new, and may need minutes to load its data.
		r.countAsGoneUntilAnswer(now)
	default:
		// It was there before the client looked, or was away only for a moment. It counts at once if it
		// is proven, and otherwise after one trial.
		r.onTrial = c.Proven == 0
	}
	graceGoesOn := r.onTrial && r.inGrace(now)
	if !graceGoesOn {
		r.missingSince = time.Time{}
	}
}

func (r *Replicas) countAsGoneUntilAnswer(now time.Time) {
	r.silentSince = now.Add(-SilentReplicaLimit)
}

// Recount holds writes back until a census has arrived that began at the time after, or later.
// acknowledged is how many replicas acknowledged the write that raised the doubt.
func (r *Replicas) Recount(after time.Time, acknowledged int) {
	r.recountAfter = after
	r.fastReplicas = acknowledged
	r.skipSlowUntil = time.Time{}
}

// finishRecount takes in the census that Recount asked for. If no replica has left, those that did not
// acknowledge are only slow, and writes skip them for a while.
func (r *Replicas) finishRecount(now time.Time, c Census) {
	r.recountAfter = time.Time{}
	if r.fastReplicas > 0 && c.Connected >= r.connected {
		doubled := max(2*r.skipPeriod, minSkipPeriod)
		r.skipPeriod = min(doubled, maxSkipPeriod)
		r.skipSlowUntil = now.Add(r.skipPeriod)
	}
}

// RequireCensus holds writes back until the next census, which is compared with what is known now.
func (r *Replicas) RequireCensus() { r.hasCensus = false }

// StopAwaitingCensus lets writes go by what is known now, because no census can be had.
func (r *Replicas) StopAwaitingCensus() {
	r.hasCensus = true
	r.recountAfter = time.Time{}
}

// Forget drops everything that is known about the replicas.
func (r *Replicas) Forget() { *r = Replicas{UnderSentinel: r.UnderSentinel} }

// RecordEndOfTrial follows a trial write. If that was answered, RecordAnswer has already ended the trial.
func (r *Replicas) RecordEndOfTrial(now time.Time) {
	if r.onTrial {
		r.endTrial()
		r.countAsGoneUntilAnswer(now)
	}
}

func (r *Replicas) endTrial() {
	r.onTrial = false
	if r.connected > 0 {
		r.missingSince = time.Time{} // The replica is back.
	}
}

// RecordAnswer takes in that so many replicas have answered a WAIT that was sent at a time.
func (r *Replicas) RecordAnswer(sent time.Time, acknowledged int) {
	r.ExpectAllAgainIfAnswered(acknowledged)
	r.answeredAt = sent
	if r.onTrial {
		r.endTrial()
	}
	r.silentSince = time.Time{}
}

// ExpectAllAgainIfAnswered stops skipping slow replicas, if as many as are connected have answered a WAIT.
func (r *Replicas) ExpectAllAgainIfAnswered(acknowledged int) {
	if acknowledged >= r.connected {
		r.skipPeriod = 0
		r.skipSlowUntil = time.Time{}
	}
}

// RecordSilence takes in that no replica has acknowledged anything since a time.
func (r *Replicas) RecordSilence(since time.Time) {
	if since.Before(r.answeredAt) {
		return // A later WAIT has been answered.
	}
	if !r.isSilent() || since.Before(r.silentSince) {
		r.silentSince = since
	}
}

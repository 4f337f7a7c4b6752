package conn

import "time"

const (
	// silentReplica is how long a replica may acknowledge nothing before it counts as gone. A hold
	// with the default lease has 20 s to renew, so it outlasts this.
	silentReplica = 10 * time.Second
	// promotionGrace is how long writes are held back after a primary's last replica has
	// disconnected. A replica also disconnects when it is promoted, and the old primary then takes
	// writes, which are lost, until the client hears of the failover. The grace is shorter than
	// Limit, so a call that is held back is still served.
	promotionGrace = 2500 * time.Millisecond
)

// Need says whether a primary's writes have to wait for a replica.
type Need uint8

// The needs.
const (
	Unasked Need = iota // the primary has yet to say whether it has a replica
	Leaving             // its last replica has just disconnected; see promotionGrace
	Needed
	Unneeded
)

// Decided reports whether writes can be sent. Until then they are held back.
func (n Need) Decided() bool { return n == Needed || n == Unneeded }

// census is what a primary has said of its replicas.
type census struct {
	connected bool          // it has a replica that has received its data
	unproven  bool          // none of those has acknowledged anything yet, so they may still be loading that data
	silentFor time.Duration // how long that replica has acknowledged nothing, at least; 0 if not known
	age       time.Duration // how long before it arrived the census was true
	// The primary's replication id, and the one that it had as a replica, if the server tells.
	id, formerID string
}

// replicas is what a client knows of one primary's replicas. It reads no clock and does no I/O.
type replicas struct {
	counted      bool
	id           string
	connected    bool
	onTrial      bool      // the replica is unproven, and the first trial write is on its way
	missingSince time.Time // when the last replica was found to have disconnected; zero while one is connected
	silentSince  time.Time // since when a connected replica has acknowledged nothing; zero if it answers
	answeredAt   time.Time // when the last WAIT that a replica answered was sent
}

func (r *replicas) need(now time.Time) Need {
	switch {
	case !r.counted || r.onTrial:
		return Unasked
	case r.silent() && now.Sub(r.silentSince) >= silentReplica:
		return Unneeded
	case r.connected:
		return Needed
	case now.Before(r.graceEnd()):
		return Leaving
	}
	return Unneeded
}

func (r *replicas) silent() bool { return !r.silentSince.IsZero() }

func (r *replicas) graceEnd() time.Time { return r.missingSince.Add(promotionGrace) }

// count takes in a census that was true at a time.
func (r *replicas) count(at time.Time, c census) {
	if r.id != "" && r.id == c.formerID {
		*r = replicas{} // The replica has been promoted. What was known was about the old primary.
	}
	switch {
	case r.connected && !c.connected:
		r.missingSince = at
	case !r.connected && c.connected:
		r.arrive(at, c.unproven)
	}
	r.counted = true
	r.id = c.id
	r.connected = c.connected
	if c.connected && c.silentFor > 0 {
		r.unanswered(at.Add(-c.silentFor))
	}
}

// arrive takes in that a replica has connected. A new one may need minutes to load its data, so it
// counts as gone until it has answered. One that was there before the client looked, or was only away
// for a moment, counts at once. If that one is unproven, writes are held back for one trial.
func (r *replicas) arrive(now time.Time, unproven bool) {
	isNew := r.need(now) == Unneeded
	r.missingSince = time.Time{}
	if isNew {
		r.awaitFirstAnswer(now)
	} else {
		r.onTrial = unproven
	}
}

func (r *replicas) awaitFirstAnswer(now time.Time) { r.silentSince = now.Add(-silentReplica) }

// trialEnded follows a trial write, whether or not it was answered.
func (r *replicas) trialEnded(now time.Time) {
	if r.onTrial {
		r.onTrial = false
		r.awaitFirstAnswer(now)
	}
}

// answered takes in that a replica has answered a WAIT that was sent at a time.
func (r *replicas) answered(sent time.Time) {
	r.answeredAt = sent
	r.onTrial = false
	r.silentSince = time.Time{}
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

package sender

import (
	"slices"
	"time"

	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/timeheap"
	"github.com/rcoord/rcoord/internal/topology"
)

const (
	// timeAfterGrace is the least time that a held-back call has left when the promotion grace is over.
	timeAfterGrace = 500 * time.Millisecond
	// maxHeldBack bounds a call's time in all, however often the promotion grace starts again.
	maxHeldBack = 2 * Limit
	// maxFormerIDs bounds the replication ids that are kept of servers that are no longer primaries.
	maxFormerIDs = 16
)

// replicaWatch keeps what a client knows about one primary's replicas up to date, from its first write
// there. It holds writes back while the need is not decided, and routes them again when the need changes.
// Its questions to the primary are in census.go. The Sender's mutex guards it.
type replicaWatch struct {
	sender   *Sender
	addr     string // as in a route
	key      string // that of the latest write, so it is in a slot of this primary and within the user's ACL
	replicas topology.Replicas
	heldBack timeheap.Heap[*Call] // by age
	stopped  bool

	// The rounds of questions.
	roundBegan    time.Time // when the latest round began; zero if the next write has to begin one
	inRound       bool
	roundTimer    *time.Timer
	commandIndex  int  // the first of topology.CensusCommands that the server has not refused
	hasWait       bool // the server has accepted WAIT, and no write has gone unacknowledged since
	waitRefusedAt time.Time
	trialInFlight bool

	// For countByWait.
	countingByWait   bool      // the current round is in countByWait
	countConn        transport // its connection, between rounds
	zeroMeansLagging time.Time // until then, a count of zero means a silent replica and not a missing one

	// What has been done about the need.
	appliedNeed Need      // the need by which the calls were last routed
	wasNeeded   bool      // writes have waited for a replica since one was last found to have gone
	lastLeaving time.Time // when writes were last held back for a replica that had disconnected
	extendedFor time.Time // the end of the grace for which the calls' deadlines have been extended
	graceTimer  *time.Timer
	loggedGone  bool     // the last log line about this primary said that writes do not wait
	afterUnlock []func() // what update calls once the mutex is free
}

func (s *Sender) addWatch(addr string) *replicaWatch {
	w := &replicaWatch{sender: s, addr: addr}
	s.watches[addr] = w
	return w
}

// endWatch stops the watch of a server that is no longer a primary.
func (s *Sender) endWatch(w *replicaWatch, now time.Time) {
	w.recordEndOfNeed(now)
	w.stop()
	delete(s.watches, w.addr)
	if len(s.formerIDs) == maxFormerIDs {
		s.formerIDs = s.formerIDs[1:]
	}
	s.formerIDs = append(s.formerIDs, w.replicas.PrimaryID())
}

// hasWatched reports whether the client has known a primary with this replication id.
func (s *Sender) hasWatched(id string) bool {
	if id == "" {
		return false
	}
	for _, w := range s.watches {
		if w.replicas.PrimaryID() == id {
			return true
		}
	}
	return slices.Contains(s.formerIDs, id)
}

// inheritWatches lets a stand-in start from what a closed Sender knew about the replicas. The stand-in
// still takes a census before its first write.
func (s *Sender) inheritWatches(closed *Sender) {
	closed.mu.Lock()
	defer closed.mu.Unlock()
	for addr, old := range closed.watches {
		w := s.addWatch(addr)
		w.replicas = old.replicas
		w.replicas.RequireCensus()
		w.commandIndex = old.commandIndex
		w.waitRefusedAt = old.waitRefusedAt
		w.zeroMeansLagging = old.zeroMeansLagging
		w.loggedGone = old.loggedGone
	}
}

func (w *replicaWatch) stop() {
	w.stopped = true
	w.closeCountConn()
	stopTimer(w.roundTimer)
	stopTimer(w.graceTimer)
}

// update runs change with the mutex held, and then applies the need. It does neither if the watch has stopped.
func (w *replicaWatch) update(change func(now time.Time)) {
	w.sender.mu.Lock()
	if !w.stopped {
		now := time.Now()
		change(now)
		w.applyNeed(now)
	}
	afterUnlock := w.afterUnlock
	w.afterUnlock = nil
	w.sender.mu.Unlock()
	for _, fn := range afterUnlock {
		fn()
	}
}

// updateAfter returns a timer that runs an update after d.
func (w *replicaWatch) updateAfter(d time.Duration, change func(now time.Time)) *time.Timer {
	return time.AfterFunc(d, func() { w.update(change) })
}

// applyNeed brings the calls in line with the current need.
func (w *replicaWatch) applyNeed(now time.Time) {
	need := w.replicas.Need(now)
	if graceEnd := w.replicas.GraceEnd(); now.Before(graceEnd) {
		// The end of the grace changes the need without any news, so the need is applied again then.
		stopTimer(w.graceTimer)
		w.graceTimer = w.updateAfter(graceEnd.Sub(now), func(time.Time) {})
	}
	if need == Leaving || w.appliedNeed == Leaving {
		w.lastLeaving = now
	}
	if need != w.appliedNeed {
		w.changeNeed(need, now)
	}
	if need.Decided() {
		w.dispatchHeldBack(now)
	}
	if need == Leaving {
		w.extendAllPastGrace(now)
	}
}

func (w *replicaWatch) changeNeed(need Need, now time.Time) {
	switch need {
	case Leaving, Unneeded:
		w.recordEndOfNeed(now)
	case Needed:
		w.wasNeeded = true
	}
	w.appliedNeed = need
	w.logNeed(need)
	w.sender.rerouteQueued(now)
}

// recordEndOfNeed is for when a replica has gone, or the primary has. See Sender.NeededSince.
func (w *replicaWatch) recordEndOfNeed(now time.Time) {
	if w.wasNeeded {
		w.wasNeeded = false
		w.sender.neededUntil = now
	}
}

// holdBack keeps a write from being sent until the need is decided.
func (w *replicaWatch) holdBack(c *Call, need Need) {
	w.heldBack.Set(&c.place, c.began)
	if need == Leaving {
		w.extendPastGrace(c)
	}
}

func (w *replicaWatch) dispatchHeldBack(now time.Time) {
	for _, c := range slices.Collect(w.heldBack.All()) {
		w.sender.dispatch(c, now)
	}
}

// failHeldBack ends the held-back writes that began at a time or earlier.
func (w *replicaWatch) failHeldBack(beganBy time.Time, err error) {
	for w.heldBack.Due(beganBy) {
		c := w.heldBack.Pop()
		c.lastErr = err
		failed := giveUp(c)
		w.afterUnlock = append(w.afterUnlock, func() { c.Done(failed.reply, failed.err) })
	}
}

// extendAllPastGrace extends the deadlines of this primary's writes, once for each grace. That includes
// the writes in flight, which may still be held back. Under Sentinel, the grace starts again with each
// replica that leaves.
func (w *replicaWatch) extendAllPastGrace(now time.Time) {
	graceEnd := w.replicas.GraceEnd()
	if graceEnd.Equal(w.extendedFor) {
		return
	}
	w.extendedFor = graceEnd
	for _, c := range slices.Collect(w.sender.deadlines.All()) {
		r, need := w.sender.routeOf(c, now)
		if r.addr == w.addr && need == Leaving {
			w.extendPastGrace(c)
		}
	}
}

// extendPastGrace gives a call the time to be sent after the promotion grace.
func (w *replicaWatch) extendPastGrace(c *Call) {
	if c.isRenewal() {
		return // A renewal is of no use after its lease.
	}
	c.extendedTo = timeheap.Earlier(w.replicas.GraceEnd().Add(timeAfterGrace), c.began.Add(maxHeldBack))
	w.sender.deadlines.Set(&c.deadlineEntry, w.sender.deadline(c))
}

// recordWait takes in what came of a Wait that was sent at a time.
func (w *replicaWatch) recordWait(sent, now time.Time, outcome rediserr.Fault) {
	switch {
	case outcome.Err == nil:
		w.replicas.RecordAnswer(sent, outcome.Acknowledged)
	case outcome.Cause != rediserr.Shortfall:
		// The WAIT itself failed, which says nothing about the replicas.
	case outcome.Acknowledged > 0:
		w.replicas.RecordAnswer(sent, outcome.Acknowledged)
		w.recountAfterPartialAck(sent, now, outcome.Acknowledged)
	default:
		w.recordNoAck(sent)
	}
}

// recountAfterPartialAck follows a write that some replicas acknowledged and others did not. It holds
// writes back until a new census tells whether those others are slow or have left.
func (w *replicaWatch) recountAfterPartialAck(sent, now time.Time, acknowledged int) {
	alreadyKnown := w.replicas.Recounting() ||
		sent.Before(w.replicas.GraceEnd()) ||
		acknowledged >= w.replicas.Expected(now)
	if alreadyKnown || w.stopped {
		return
	}
	w.replicas.Recount(now, acknowledged)
	w.beginRound(now)
}

// recordNoAck follows a write that no replica acknowledged.
func (w *replicaWatch) recordNoAck(sent time.Time) {
	w.replicas.RecordSilence(sent)
	w.hasWait = false // The server may have refused the WAIT, so the next round checks.
	if w.countingByWait && !w.replicas.Recounting() {
		// That census takes as long as the write did, and may still show that the replica has disconnected.
		w.replicas.Recount(w.roundBegan, 0)
	}
}

func (w *replicaWatch) logNeed(need Need) {
	switch {
	case need == Unneeded && w.replicas.HasOrHadOne() && !w.loggedGone:
		reason := "it has disconnected"
		if w.replicas.Connected() > 0 {
			reason = "it does not acknowledge writes"
		}
		w.loggedGone = true
		w.warn("rcoord: the primary's replica is gone, so writes no longer wait for it", "reason", reason)
	case need == Needed && w.loggedGone:
		w.loggedGone = false
		w.inform("rcoord: the primary has a replica again, so writes wait for it")
	}
}

func (w *replicaWatch) warn(message string, args ...any) {
	w.afterUnlock = append(w.afterUnlock, func() { w.sender.config.Log.Warn(message, w.logArgs(args...)...) })
}

func (w *replicaWatch) inform(message string) {
	w.afterUnlock = append(w.afterUnlock, func() { w.sender.config.Log.Info(message, w.logArgs()...) })
}

func (w *replicaWatch) logArgs(args ...any) []any {
	if w.addr == "" {
		return args
	}
	return append(args, "primary", w.addr)
}

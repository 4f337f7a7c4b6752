package sender

import (
	"errors"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/timeheap"
	"github.com/rcoord/rcoord/internal/topology"
)

const (
	// censusWithReplica is the time between two censuses of a primary that has a replica. It is
	// below the default timeout of WAIT, so a write that has timed out finds fresh news.
	censusWithReplica = 900 * time.Millisecond
	// censusWithout is that time for a primary that has none.
	censusWithout = 2 * time.Second
	// afterGrace is the least time that a call has once promotionGrace is over.
	afterGrace = 500 * time.Millisecond
	// retryWait is how long a server that has refused WAIT is taken not to have it.
	retryWait = 30 * time.Second
)

// replicaWatch keeps what a client knows of one primary's replicas up to date, from its first write
// there. It runs in rounds:
//
//  1. It takes a census, on the connection that carries the primary's other requests.
//  2. If that finds a replica, it makes sure that the server has WAIT.
//  3. If the replica is new or has been silent, it sends a trial write, to learn when it answers.
//
// The Sender's mutex guards it.
type replicaWatch struct {
	replicas
	sender *Sender
	addr   string               // as in a route
	key    string               // of the latest write, so in a slot of this primary and within the user's ACL
	held   timeheap.Heap[*Call] // the writes that are held back until the need is decided

	command        int       // which of censusCommands works here
	roundBegan     time.Time // when the current round did
	inRound        bool
	countingByWait bool // the current round is in countByWait
	nextRound      *time.Timer
	graceTimer     *time.Timer
	stopped        bool

	hasWait       bool // as far as is known; a write that is not acknowledged casts doubt on it
	waitRefusedAt time.Time
	line          *topology.Conn // countByWait's connection, between rounds
	zeroMeansLag  time.Time      // until then; see countByWait
	trying        bool           // a trial write is on its way

	wasNeeded   bool      // writes have waited for a replica since one was last found to have gone
	lastLeaving time.Time // when writes were last held back for a replica that had disconnected
	outlasted   time.Time // the end of the grace that the calls have been given time for
	acted       Need      // the need that the calls were last routed by
	loggedGone  bool      // the last line about this primary said that writes do not wait
	after       []func()  // to be called once the mutex is free
}

// update runs fn with the mutex, unless the watch has stopped, and then acts on what has changed.
func (w *replicaWatch) update(fn func(now time.Time)) {
	w.sender.mu.Lock()
	if !w.stopped {
		now := time.Now()
		fn(now)
		w.act(now)
	}
	after := w.after
	w.after = nil
	w.sender.mu.Unlock()
	for _, call := range after {
		call()
	}
}

// act routes the waiting writes anew if the need has changed.
func (w *replicaWatch) act(now time.Time) {
	need := w.need(now)
	if now.Before(w.graceEnd()) {
		w.graceTimer = w.restart(w.graceTimer, w.graceEnd().Sub(now), func(time.Time) {})
	}
	if need == Leaving || w.acted == Leaving {
		w.lastLeaving = now
	}
	if need != w.acted {
		if need == Leaving || need == Unneeded {
			w.noteEndOfNeed(now)
		}
		w.wasNeeded = w.wasNeeded || need == Needed
		w.acted = need
		w.logNeed(need)
		w.sender.moveQueued(now)
	}
	if need.Decided() {
		w.resume(now)
	}
	if need == Leaving && !w.graceEnd().Equal(w.outlasted) {
		w.outlasted = w.graceEnd()
		for _, c := range slices.Collect(w.sender.limits.All()) {
			// One that is on its way may yet be held back.
			if r, need := w.sender.routeOf(c, now); r.addr == w.addr && need == Leaving {
				w.outlastGrace(c)
			}
		}
	}
}

// outlastGrace gives a call that is held back the time to be sent once the grace is over. Under
// Sentinel, that starts again with each replica that leaves.
func (w *replicaWatch) outlastGrace(c *Call) {
	if !c.Until.IsZero() {
		return // A renewal is of no use after its lease.
	}
	c.extendedTo = timeheap.Earlier(w.graceEnd().Add(afterGrace), c.began.Add(2*Limit))
	w.sender.limits.Set(&c.limit, w.sender.deadline(c))
}

// noteEndOfNeed is for when a replica has gone, or the primary has.
func (w *replicaWatch) noteEndOfNeed(now time.Time) {
	if w.wasNeeded {
		w.wasNeeded = false
		w.sender.neededUntil = now
	}
}

func (w *replicaWatch) resume(now time.Time) {
	for _, c := range slices.Collect(w.held.All()) {
		w.sender.enqueue(c, now)
	}
}

func (w *replicaWatch) logNeed(need Need) {
	hadReplica := w.connected > 0 || !w.missingSince.IsZero()
	switch {
	case need == Unneeded && hadReplica && !w.loggedGone:
		reason := "it has disconnected"
		if w.connected > 0 {
			reason = "it does not acknowledge writes"
		}
		w.loggedGone = true
		w.warn("rcoord: the primary's replica is gone, so writes no longer wait for it", "reason", reason)
	case need == Needed && w.loggedGone:
		w.loggedGone = false
		w.after = append(w.after, func() {
			w.sender.config.Log.Info("rcoord: the primary has a replica again, so writes wait for it", w.logArgs()...)
		})
	}
}

func (w *replicaWatch) warn(message string, args ...any) {
	w.after = append(w.after, func() { w.sender.config.Log.Warn(message, w.logArgs(args...)...) })
}

func (w *replicaWatch) logArgs(args ...any) []any {
	if w.addr == "" {
		return args
	}
	return append(args, "primary", w.addr)
}

// restart has fn run after d, in place of what timer would have run.
func (w *replicaWatch) restart(timer *time.Timer, d time.Duration, fn func(now time.Time)) *time.Timer {
	stopTimer(timer)
	return time.AfterFunc(d, func() { w.update(fn) })
}

func stopTimer(timer *time.Timer) {
	if timer != nil {
		timer.Stop()
	}
}

func (w *replicaWatch) stop() {
	w.stopped = true
	w.closeLine()
	stopTimer(w.nextRound)
	stopTimer(w.graceTimer)
}

// inquire sends a plain command to the primary. An error reply that says "not this command" is
// passed to then as an answer; err is for an outage.
func (w *replicaWatch) inquire(now time.Time, r store.Request, then func(now time.Time, reply rueidis.RedisMessage, err error)) {
	c := &Call{Request: r, watch: w}
	c.Done = func(reply Reply, err error) {
		w.update(func(now time.Time) { then(now, reply.Raw, err) })
	}
	s := w.sender
	s.begin(c, now)
	l := s.lanes[route{addr: w.addr}]
	if l == nil || !w.counted || r.Acked {
		s.enqueue(c, now)
		return
	}
	// It is in no hurry, so it waits a moment for a pipeline to go with. One of its own could overlap
	// a caller's, and rueidis would then keep the connection in its slower, concurrent mode for good.
	l.passenger = c
	s.pause(c, now.Add(sweepEvery))
}

// ask is inquire for a step of a round, which fails with it.
func (w *replicaWatch) ask(now time.Time, words []string, then func(now time.Time, reply rueidis.RedisMessage)) {
	w.inquire(now, store.Request{Keys: []string{w.key}, Args: words}, func(now time.Time, reply rueidis.RedisMessage, err error) {
		if err != nil {
			w.failRound(now, err)
			return
		}
		then(now, reply)
	})
}

func (w *replicaWatch) beginRound(now time.Time) {
	if w.inRound {
		return
	}
	w.inRound = true
	w.underSentinel = w.sender.rdb.Mode() == rueidis.ClientModeSentinel // A client that connects in the background learns that late.
	w.roundBegan = now
	if !w.waitRefusedAt.IsZero() && now.Sub(w.waitRefusedAt) < retryWait {
		w.endRound(now, census{})
		return
	}
	w.takeCensus(now)
}

func (w *replicaWatch) takeCensus(now time.Time) {
	if w.command == len(censusCommands) {
		w.countByWait()
		return
	}
	command := censusCommands[w.command]
	w.ask(now, command.words, func(now time.Time, reply rueidis.RedisMessage) {
		c, read := command.read(reply)
		switch read {
		case counted:
			w.closeLine()
			w.checkWait(now, c)
		case notPrimary:
			w.leaveReplica(now)
		case inconclusive:
			w.countByWait()
		case unusable:
			w.command++
			w.takeCensus(now)
		}
	})
}

// leaveReplica ends a round that has reached a deposed primary. Only a write would otherwise make
// the lane leave that server, and the writes may all be on the lane that waits for replicas.
func (w *replicaWatch) leaveReplica(now time.Time) {
	if l := w.sender.lanes[route{addr: w.addr}]; l != nil {
		l.replace(l.shared)
		l.dial(now)
	}
	w.sender.slots.Refresh()
	// Writes need not be held back: the server refuses them.
	w.counted = true
	w.recountAfter = time.Time{}
	w.scheduleRound(now)
}

// checkWait ends the round, once it is known whether the replica that it found can be waited for.
func (w *replicaWatch) checkWait(now time.Time, c census) {
	if c.connected == 0 || w.hasWait {
		w.endRound(now, c)
		return
	}
	w.ask(now, []string{"WAIT", "0", "0"}, func(now time.Time, reply rueidis.RedisMessage) {
		refusal := reply.Error()
		if refusal == nil {
			w.hasWait = true
			w.endRound(now, c)
			return
		}
		w.warnOfRefusedWait(refusal)
		w.doWithoutWait(now)
	})
}

func (w *replicaWatch) warnOfRefusedWait(refusal error) {
	if w.waitRefusedAt.IsZero() {
		w.warn("rcoord: the server refuses WAIT, so writes do not wait for its replica, and a failover can undo them", "error", refusal)
	}
}

func (w *replicaWatch) doWithoutWait(now time.Time) {
	w.waitRefusedAt = now
	w.replicas = replicas{underSentinel: w.underSentinel}
	w.endRound(now, census{})
}

func (w *replicaWatch) endRound(now time.Time, c census) {
	if c.id != w.id && w.sender.hasWatched(c.formerID) {
		// It has just been promoted. Its replicas may be listed as in step while they are still paused.
		c.proven = 0
	}
	w.count(w.roundBegan, now, c)
	if w.connected > 0 && (w.silent() || w.onTrial) && !w.trying {
		w.tryWrite(now)
	}
	w.scheduleRound(now)
}

func (w *replicaWatch) scheduleRound(now time.Time) {
	w.inRound = false
	w.countingByWait = false
	period := censusWithout
	switch {
	case w.recounting():
		period = 0
	case w.connected > 0 || w.need(now) == Leaving:
		period = censusWithReplica
	}
	w.nextRound = w.restart(w.nextRound, w.roundBegan.Add(period).Sub(now), w.beginRound)
}

// failRound ends a round that could not reach the primary. What was known stays as it is. If nothing
// is, the writes that waited for this round fail as it did, and those that came later get a new one.
func (w *replicaWatch) failRound(now time.Time, err error) {
	if w.counted {
		w.recountAfter = time.Time{} // The writes find out for themselves what is wrong.
		w.scheduleRound(now)
		return
	}
	w.inRound = false
	w.countingByWait = false
	for w.held.Due(w.roundBegan) {
		c := w.held.Pop()
		c.trouble = err
		failed := giveUp(c)
		w.after = append(w.after, func() { c.Done(failed.reply, failed.err) })
	}
	if w.held.Len() > 0 && !errors.Is(err, errs.ErrClosed) {
		w.beginRound(now)
		return
	}
	w.roundBegan = time.Time{} // The next write begins one.
}

// tryWrite sends a write that only a replica in step acknowledges. Its pipeline reports the outcome.
func (w *replicaWatch) tryWrite(now time.Time) {
	key := keys.Stem(w.key) + "replica-check"
	trial := store.Request{Keys: []string{key}, Args: []string{"SET", key, "1", "PX", "1000"}, Acked: true}
	w.trying = true
	w.inquire(now, trial, func(now time.Time, _ rueidis.RedisMessage, _ error) {
		w.trying = false
		w.trialEnded(now)
	})
}

// heard takes in what came of a Wait that was sent at a time.
func (w *replicaWatch) heard(sent, now time.Time, f rediserr.Fault) {
	switch {
	case f.Err == nil:
		w.answered(sent, f.Acknowledged)
	case f.Cause != rediserr.Shortfall:
	case f.Acknowledged > 0:
		w.answered(sent, f.Acknowledged)
		w.recountNow(sent, now, f.Acknowledged)
	default:
		w.unanswered(sent)
		w.hasWait = false
		if w.countingByWait && !w.recounting() {
			// That census takes as long as the write did, and may yet show that the replica has disconnected.
			w.recount(w.roundBegan, 0)
		}
	}
}

// recountNow follows a write that some replicas acknowledged, and others did not.
func (w *replicaWatch) recountNow(sent, now time.Time, inStep int) {
	alreadyKnown := w.recounting() || sent.Before(w.graceEnd()) || inStep >= w.expected(now)
	if alreadyKnown || w.stopped {
		return
	}
	w.recount(now, inStep)
	w.beginRound(now)
}

package engine

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/lease"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/wait"
)

// Forever is the wait that only Cancel ends.
const Forever time.Duration = -1

const (
	// firstReplyGrace is how long after its wait has run out a call still waits for its first answer.
	firstReplyGrace = 900 * time.Millisecond
	// maxLapses is how many grants in a row may arrive too late to be used.
	maxLapses = 3
)

// ErrLapsed is the error of an acquire whose lease is too short for the way to Redis and back.
var ErrLapsed = fmt.Errorf("%w: the lease had run out when its grant arrived", errs.ErrUnavailable)

var errForgotten = fmt.Errorf("%w: %w: the units were granted longer ago than Redis remembers", errs.ErrUnavailable, errs.ErrUnknownOutcome)

// waitedError is the failure of a call that had waited for its grant.
type waitedError struct{ error }

func (e waitedError) Unwrap() error { return e.error }

// Waited reports whether somebody was in the way of the acquire that failed with err.
func Waited(err error) bool {
	_, waited := errors.AsType[waitedError](err)
	return waited || errors.Is(err, errs.ErrNotAcquired)
}

// Acquisition is one call that wants a grant.
type Acquisition struct {
	engine         *Engine
	object         store.Object
	waiter         wait.Waiter
	done           func(Acquired, error) // nil once called
	timer          timer
	began          time.Time
	op             *Op       // the request in flight, outside the queue
	quit           error     // why the caller has gone, if it has
	lateAt         time.Time // when its overtime began; zero until the wait has run out
	lapses         int
	unknownOutcome error // ErrUnknownOutcome if a grant that lapsed may have left its minimum hold
	// resumes means that the grant costs a token, which only giveBack makes good again.
	resumes bool
	// giveBack undoes a grant that is not taken up. It is nil for those that the queue made.
	giveBack func(now time.Time)
}

// Acquired is what an acquire that succeeds comes to. Both fields are nil for a kind without leases.
type Acquired struct {
	Grant *Grant
	// Shared is set in place of Grant for a store.Once that another caller has run.
	Shared *store.SharedRun
}

// Acquire waits for a grant, for up to limit from began.
func (e *Engine) Acquire(o store.Object, terms wait.Terms, limit time.Duration, began time.Time, done func(Acquired, error)) *Acquisition {
	a := &Acquisition{engine: e, object: o, done: done, began: began}
	a.waiter = wait.Waiter{Caller: a, Terms: terms, Trying: limit == 0}
	now := e.lock()
	defer e.unlock(now)
	a.timer.Value = a
	if limit > 0 {
		e.timers.Set(&a.timer, began.Add(min(limit, lease.Longest)))
	}
	if o.Kind == store.Once {
		a.waiter.Spent = now.Sub(began) // On reading through the cache.
	}
	a.enter(now)
	return a
}

func (a *Acquisition) enter(now time.Time) {
	if !a.engine.serves(a.waiter.Terms.InRun) {
		a.finish(nil, errs.ErrClosed)
		return
	}
	n := a.engine.name(a.object)
	n.queue.Enter(now, &a.waiter)
	n.advance(now)
}

func (a *Acquisition) finish(g *Grant, err error) { a.finishWith(Acquired{Grant: g}, err) }

func (a *Acquisition) finishWith(got Acquired, err error) {
	a.timer.Remove()
	done := a.done
	a.done = nil
	done(got, errs.WithUnknownOutcome(err, a.unknownOutcome))
}

func (a *Acquisition) late() bool { return !a.lateAt.IsZero() }

// tick comes at the end of the wait, and again at the end of its overtime.
func (a *Acquisition) tick(now time.Time) {
	if a.late() {
		if a.op != nil && a.heldBack() {
			return // Redis has granted it, and the request has a limit of its own.
		}
		// While Redis answers for those before it, its turn is coming.
		if n := a.engine.names[a.object]; a.waiter.Waiting() && now.Sub(n.answeredAt) < firstReplyGrace {
			a.engine.timers.Set(&a.timer, n.answeredAt.Add(firstReplyGrace))
		} else {
			a.cancel(now, nil, errs.ErrSilent)
		}
		return
	}
	a.lateAt = now
	extra := firstReplyGrace
	if a.op != nil {
		extra += a.ackTimeout()
	}
	a.engine.timers.Set(&a.timer, now.Add(extra))
	if a.waiter.Waiting() {
		n := a.engine.names[a.object]
		n.queue.TimeUp(now, &a.waiter)
		n.advance(now)
	}
}

// Cancel fails the call, unless it has ended. The error matches reason, or unanswered if Redis
// has not answered.
func (a *Acquisition) Cancel(reason, unanswered error) {
	now := a.engine.lock()
	defer a.engine.unlock(now)
	a.cancel(now, reason, unanswered)
}

func (a *Acquisition) cancel(now time.Time, reason, unanswered error) {
	switch a.quit = unanswered; {
	case a.waiter.Waiting():
		n := a.engine.names[a.object]
		n.queue.Cancel(now, &a.waiter, reason, unanswered)
		n.advance(now)
	case a.op != nil:
		a.op.cancel(now, unanswered)
	}
}

// Served implements wait.Caller. It takes up a grant, asking Redis first where the grant alone is
// not enough.
func (a *Acquisition) Served(now time.Time) {
	w := &a.waiter
	acked := w.Err == nil && w.Shared == nil && (a.waitsForReplicas() || a.mayPredateFailover())
	switch terms := w.Terms; {
	case w.Err != nil:
		a.finish(nil, w.Err)
	case w.Shared != nil:
		a.share(now, w.Shared)
	case !a.object.Leased && a.object.Spends && acked:
		a.confirm(now, store.Window)
	case !a.object.Leased:
		a.finish(nil, nil)
	case w.JoinMayArriveLate:
		a.blockLateJoins()
	case acked || terms.MinHold > terms.TTL || w.HandOff && (!terms.Renewed || terms.MinHold > 0) || w.Validity.Stale(now, terms.TTL):
		// A minimum hold is asked for only now, so that a join whose answer is lost costs one lease.
		a.confirm(now, max(terms.TTL, terms.MinHold))
	default:
		a.takeUp(now, w.Validity)
	}
}

// waitsForReplicas reports whether a grant counts only once a replica has it.
func (a *Acquisition) waitsForReplicas() bool {
	return a.engine.ports.Need(a.object.Key) != sender.Unneeded
}

// heldBack reports whether the sender is holding writes back, to see what has become of a replica.
func (a *Acquisition) heldBack() bool {
	return !a.engine.ports.Need(a.object.Key).Decided()
}

// mayPredateFailover reports whether the grant may be from a primary that has since been replaced by
// its replica. The new primary then has no replica to wait for, but it may lack the grant.
func (a *Acquisition) mayPredateFailover() bool {
	return a.engine.ports.NeededSince(a.waiter.Validity.Since)
}

// ackTimeout returns how much longer a request may take because it waits for replicas.
func (a *Acquisition) ackTimeout() time.Duration {
	if a.waitsForReplicas() {
		return a.engine.config.Ack.Timeout
	}
	return 0
}

func (a *Acquisition) request(r store.Request, done func(time.Time, sender.Reply, error)) {
	place := a.engine.confirming.PushBack(a)
	a.op = a.engine.request(r, "", func(now time.Time, r sender.Reply, err error) {
		a.engine.confirming.Remove(place)
		a.op = nil
		done(now, r, err)
	})
}

// blockLateJoins has Redis refuse the late copies of a join before its grant is confirmed. One of them could
// otherwise bring back a hold that has been removed, and its holder would never know of the gap.
func (a *Acquisition) blockLateJoins() {
	w := &a.waiter
	a.request(w.Ticket.Claim.Tombstone(), func(now time.Time, _ sender.Reply, err error) {
		switch err = cmp.Or(err, a.quit); {
		case err != nil:
			a.returnGrant(now, err)
		case !a.engine.serves(w.Terms.InRun):
			a.returnGrant(now, errs.ErrClosed)
		default:
			a.confirm(now, max(w.Terms.TTL, w.Terms.MinHold))
		}
	})
}

func (a *Acquisition) confirm(now time.Time, ttl time.Duration) {
	if a.late() {
		// The time that it spent behind others, whom Redis answered, does not count.
		if sent := a.waiter.Validity.Since; sent.After(a.lateAt) {
			a.lateAt = sent
		}
		if now.Sub(a.lateAt) >= firstReplyGrace {
			a.lateAt = now
		}
		a.engine.timers.Set(&a.timer, a.lateAt.Add(firstReplyGrace+a.ackTimeout()))
	}
	a.request(a.waiter.Ticket.Claim.Renew(ttl, 1), func(now time.Time, r sender.Reply, err error) {
		terms := a.waiter.Terms
		switch {
		case err == nil && r.Int < 0 && a.object.Spends && now.Sub(a.waiter.Validity.Since) > store.Window:
			a.returnGrant(now, errForgotten) // Asking again could take a second share.
		case err == nil && r.Int < 0:
			a.returnGrant(now, ErrLapsed)
		case err == nil && a.object.Leased:
			a.takeUp(now, validity(r))
		case err == nil:
			a.finish(nil, nil)
		case a.object.Spends || terms.MinHold > terms.TTL && r.MaybeRan:
			// No lease would bring it back, and the leave may not get through either.
			a.returnGrant(now, errs.Both(err, errs.ErrUnknownOutcome))
		default:
			a.returnGrant(now, err)
		}
	})
}

func validity(r sender.Reply) lease.Validity { return lease.Validity{Since: r.Sent, TTL: r.Millis()} }

func (a *Acquisition) takeUp(now time.Time, v lease.Validity) {
	w := &a.waiter
	var doubt error
	if a.resumes || w.Terms.MinHold > w.Terms.TTL {
		doubt = errs.ErrUnknownOutcome // No lease would undo it, and giving it back may not get through.
	}
	switch l := lease.Start(now, w.Terms.TTL, w.Terms.Renewed, v, w.Ticket.Number); {
	case !a.engine.serves(w.Terms.InRun):
		a.returnGrant(now, errs.Both(errs.ErrClosed, doubt))
	case l.Expired(now):
		a.unknownOutcome = doubt
		a.returnGrant(now, ErrLapsed)
	default:
		g := a.engine.newGrant(now, w, l)
		if g.unknownOutcome = doubt; a.resumes {
			g.giveBack = a.giveBack
		}
		a.finish(g, nil)
	}
}

// returnGrant gives back a grant that cannot be used. One that lapsed, or an outage that came just
// now, only means waiting on.
func (a *Acquisition) returnGrant(now time.Time, err error) {
	w := &a.waiter
	if a.giveBack != nil {
		a.giveBack(now)
		a.finish(nil, err)
		return
	}
	a.engine.vacate(now, w.Ticket, wait.Remove)
	again := w.WaitsThroughOutage && errors.Is(err, errs.ErrUnavailable) && !errors.Is(err, sender.ErrShortfall) && !errors.Is(err, errs.ErrUnknownOutcome)
	if errors.Is(err, ErrLapsed) {
		a.lapses++
		again = a.lapses < maxLapses || w.WaitsThroughOutage && w.HandOff
	}
	switch {
	case again && a.quit != nil && !errors.Is(err, a.quit):
		a.finish(nil, errs.Both(err, a.quit))
	case again && a.quit == nil && !a.late() && !w.Trying:
		a.enter(now)
	case w.Waited:
		a.finish(nil, waitedError{err})
	default:
		a.finish(nil, err)
	}
}

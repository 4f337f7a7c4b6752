package engine

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/timeheap"
)

// Outcome is what a rate limiter has said. Its times count from now.
type Outcome struct {
	Allowed                bool
	Remaining              int64
	RetryAfter, ResetAfter time.Duration
}

// demand is so many units of a rate limiter.
type demand struct {
	store.Rate
	units int64
}

// The bounds of a demand's precision. The lower one leaves room for the scheduler.
const minPrecision, maxPrecision = 20 * time.Millisecond, time.Second

// precision is how closely turns are kept.
func (d demand) precision() time.Duration {
	return min(max(d.RefillTime(d.Burst)/10, minPrecision), maxPrecision)
}

// missedAfter is how late a call may go. A later one would come too close to the turns that follow.
func (d demand) missedAfter() time.Duration {
	if d.Kind == store.WindowRate {
		return d.precision()
	}
	// A smooth limiter is empty at a booked turn. So all that has come due since then, with these
	// units, is within a burst until the rest of a burst has come back.
	return max(d.precision(), d.RefillTime(d.Burst-d.units))
}

// Admission is a call for units of a rate limiter. Only Redis admits: one script takes the units and
// tells their turn, which the call then sleeps until. That time counts from the reply, so it is never early.
// A call that misses its turn, as in a process that was paused, gives it back and asks for a new one.
type Admission struct {
	demand
	engine *Engine
	inRun  bool
	until  time.Time            // the latest turn that will do; zero for now or never
	done   func(Outcome, error) // nil once called

	op      *Op      // the request in flight
	serial  uint64   // its place among the client's requests
	resets  uint64   // the client's, when it left
	allKeys bool     // the main key alone will not do
	asksFor *refusal // the lapsed refusal whose callers await this request too
	stood   bool     // it has awaited another's request

	booking    string
	turn, full time.Time
	unbooked   bool // Redis would book no turn, so it asks again when its units may fit or Redis may book
	timer      timer
}

// Admit takes n units, if their turn comes within patience, and waits for it. A refusal is no error.
// inRun says that the caller is a ronce function, which Shutdown lets finish.
func (e *Engine) Admit(r store.Rate, n int64, patience time.Duration, inRun bool, done func(Outcome, error)) *Admission {
	a := &Admission{demand: demand{r, n}, engine: e, inRun: inRun, done: done}
	now := e.lock()
	defer e.unlock(now)
	if patience > 0 {
		a.until = now.Add(min(patience, store.MaxPatience))
	}
	a.enter(now)
	return a
}

func (a *Admission) enter(now time.Time) {
	e := a.engine
	r := e.refusals.find(a.demand)
	refused := r != nil && r.stands(now)
	if refused && !now.Before(r.booksAt) {
		a.unbooked = false
	}
	mayBook := !a.until.IsZero() && !a.unbooked
	switch {
	case !e.serves(a.inRun):
		a.finish(Outcome{}, errs.ErrClosed)
	case refused && a.until.Before(r.earliest):
		a.finish(r.outcome(now), nil)
	case refused && a.unbooked:
		a.sleepUntil(timeheap.Earlier(r.turn, r.booksAt))
	case r == nil || mayBook:
		a.send(now)
	case r.asking:
		r.line = append(r.line, a)
	default:
		r.asking = true
		a.asksFor = r
		a.send(now)
	}
}

func (a *Admission) send(now time.Time) {
	e := a.engine
	e.requests++
	a.serial = e.requests
	a.resets = e.refusals.resets

	var patience time.Duration
	var waiter string
	if a.until.After(now) {
		patience = a.until.Sub(now)
		waiter = e.id + ":" + strconv.FormatUint(a.serial, 10)
	}
	request := a.Take(a.units, patience, waiter)
	request.KeyAlone = !a.allKeys
	a.op = e.request(request, "", a.answered)
}

func (a *Admission) answered(now time.Time, reply sender.Reply, err error) {
	e := a.engine
	a.op = nil
	if err == nil && reply.NeedsAllKeys() {
		a.allKeys = true
		if a.done != nil || a.asksFor != nil {
			a.send(now)
		}
		return
	}

	var v store.Verdict
	if err == nil {
		v, err = a.Verdict(reply.Value)
	}
	if err == nil && a.resets == e.refusals.resets {
		e.learn(now, a.demand, v, reply.Sent, a.serial)
	}
	if a.asksFor != nil {
		a.tellLine(now, v.Remaining/a.units, err)
	}
	if err != nil {
		a.finish(Outcome{}, err)
		return
	}
	a.follow(now, v, reply.Sent)
}

// follow does what a verdict calls for. Its request left at sent.
func (a *Admission) follow(now time.Time, v store.Verdict, sent time.Time) {
	a.booking = v.Booking
	a.turn = now.Add(v.Turn)
	a.full = now.Add(v.Full)
	tooLate := a.turn.After(a.until)
	switch {
	case a.booking == "" && (v.Taken || tooLate):
		a.finish(Outcome{Allowed: v.Taken, Remaining: v.Remaining, RetryAfter: v.Turn, ResetAfter: v.Full}, nil)
	case a.done == nil || !a.engine.serves(a.inRun):
		a.leave(Outcome{}, errs.ErrClosed)
	case tooLate: // The request or its reply was slow.
		a.leave(Outcome{RetryAfter: v.Turn, ResetAfter: v.Full}, nil)
	case a.booking == "":
		a.unbooked = true
		a.sleepUntil(now.Add(min(v.Turn, v.BooksIn)))
	default:
		a.sleepUntil(a.turn)
		if now.Sub(sent) > a.precision() {
			a.correctTurn(v, sent)
		}
	}
}

// correctTurn follows a slow round trip. If it was the reply that was held up, the turn is sooner than
// it seems, and the server's clock tells by how much. The call keeps its booking and sleeps meanwhile,
// so a link that is always slow, or a request that fails, costs it nothing.
func (a *Admission) correctTurn(v store.Verdict, sent time.Time) {
	a.engine.request(a.ReadClock(), "", func(now time.Time, reply sender.Reply, err error) {
		stillSleeps := a.done != nil && a.booking == v.Booking
		if err != nil || !stillSleeps {
			return
		}
		elapsed := reply.Clock().Sub(v.RanAt)
		// No more can have passed than since the request left, though a new primary's clock may say so.
		elapsed = min(elapsed, now.Sub(sent))
		a.turn = timeheap.Earlier(a.turn, now.Add(v.Turn-elapsed))
		a.sleepUntil(a.turn)
	})
}

func (a *Admission) sleepUntil(at time.Time) {
	a.timer.Value = a
	a.engine.timers.Set(&a.timer, at)
}

// tellLine passes on the answer that others have awaited. If it left room for some of them, those ask
// for themselves, and the rest await one more answer, but no third.
func (a *Admission) tellLine(now time.Time, room int64, err error) {
	asked := a.asksFor
	a.asksFor = nil
	line := slices.DeleteFunc(asked.line, func(other *Admission) bool { return other.done == nil })
	asked.line, asked.asking = nil, false
	r := a.engine.refusals.find(a.demand)
	refused := r != nil && r.stands(now)
	if err != nil || !refused && room > int64(len(line)) {
		asked.drop()
	}
	for i, other := range line {
		switch {
		case err != nil:
			other.finish(Outcome{}, err)
		case !refused && (int64(i) < room || other.stood):
			other.send(now)
		default:
			other.stood = true
			other.enter(now)
		}
	}
}

func (a *Admission) tick(now time.Time) {
	switch {
	case a.booking == "":
		a.askAgain(now)
	case now.Sub(a.turn) > a.missedAfter():
		a.giveBack()
		a.send(now)
	default:
		a.finish(Outcome{Allowed: true, ResetAfter: max(a.full.Sub(now), 0)}, nil)
	}
}

// askAgain is for a call without a booking, whose units may fit now, or which may be able to book.
func (a *Admission) askAgain(now time.Time) {
	e := a.engine
	if e.refusals.find(a.demand) == nil {
		// This refusal has lapsed already. It makes the calls that wake together share one request.
		e.remember(now, a.demand, store.Verdict{}, now)
	}
	a.stood = false
	a.enter(now)
}

func (a *Admission) finish(o Outcome, err error) {
	if done := a.done; done != nil {
		a.done = nil
		done(o, err)
	}
}

// leave ends a call that sleeps or was about to, and gives back its turn.
func (a *Admission) leave(o Outcome, err error) {
	a.timer.Remove()
	a.giveBack()
	a.finish(o, err)
}

// giveBack gives up the call's booking, if it has one.
func (a *Admission) giveBack() {
	if a.booking == "" {
		return
	}
	e := a.engine
	retryUntil := timeheap.Earlier(a.turn, e.ports.Now().Add(store.Window))
	e.sendGiveBack(a.GiveBack(a.booking), retryUntil)
	a.booking = ""
}

// sendGiveBack tries again through an outage, until retryUntil. If Redis does not hear, the turn goes unused.
func (e *Engine) sendGiveBack(request store.Request, retryUntil time.Time) {
	e.request(request, "", func(now time.Time, reply sender.Reply, err error) {
		e.refusals.forget(request.Keys[0])
		switch {
		case err == nil && reply.NeedsAllKeys():
			request.KeyAlone = false
			e.sendGiveBack(request, retryUntil)
		case errors.Is(err, errs.ErrUnavailable) && now.Before(retryUntil) && e.phase != closed:
			e.later(now, func(time.Time) { e.sendGiveBack(request, retryUntil) })
		}
	})
}

// Cancel ends the call, unless it has ended. A request that has left runs on, since its reply may
// bring a turn to give back, or be awaited by others.
func (a *Admission) Cancel(reason, unanswered error) {
	e := a.engine
	now := e.lock()
	defer e.unlock(now)
	if a.done == nil {
		return
	}
	toldToWait := a.booking != "" || a.unbooked
	if toldToWait && a.op == nil {
		a.leave(Outcome{}, errs.Both(errs.ErrNotAcquired, reason))
		return
	}
	a.finish(Outcome{}, unanswered)
	if a.op == nil || a.asksFor != nil {
		return
	}
	reply, unsent := e.ports.Cancel(&a.op.call, true)
	if unsent {
		a.op.end(now, reply, unanswered)
	}
}

// stopAdmissions fails the calls that are waiting for their turn.
func (e *Engine) stopAdmissions() {
	for _, t := range slices.Collect(e.timers.All()) {
		if a, ok := t.(*Admission); ok && !e.serves(a.inRun) {
			a.leave(Outcome{}, errs.ErrClosed)
		}
	}
}

// ResetRate empties a rate limiter, and forgets its refusals.
func (e *Engine) ResetRate(r store.Rate, done func(sender.Reply, error)) *Op {
	defer e.unlock(e.lock())
	return e.request(r.Reset(), "", func(_ time.Time, reply sender.Reply, err error) {
		e.refusals.resets++
		e.refusals.forget(r.Key)
		done(reply, err)
	})
}

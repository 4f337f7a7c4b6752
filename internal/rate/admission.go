package rate

import (
	"strconv"
	"time"

	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/timeheap"
)

// Admission is one call for units of a rate limiter. The package comment has its states.
type Admission struct {
	demand
	limiters   *Limiters
	inRun      bool
	latestTurn time.Time            // zero for a call that will not wait
	done       func(Outcome, error) // nil once called

	op           *engine.Op // the request in flight
	serial       uint64     // that request's place among the client's requests
	resets       uint64     // how many resets the client had made when that request left
	needsAllKeys bool       // Redis has said that the main key alone will not do
	asksFor      *refusal   // the lapsed refusal whose followers wait for that request's reply too
	hasFollowed  bool       // it has waited for another call's reply, which did not settle it

	booking  string    // Redis's name for its turn; empty unless it is booked
	turn     time.Time // when it may go
	unusedAt time.Time // when the limiter is as if unused
	unbooked bool      // Redis would book no turn
	timer    engine.Timer
	sleeper  timeheap.Entry[*Admission] // its place in Limiters.sleeping
}

// begin decides, from the remembered refusal if there is one, whether the call has to ask Redis.
func (a *Admission) begin(now time.Time) {
	r := a.limiters.refusals.find(a.demand)
	refused := r.stands(now)
	if refused && !now.Before(r.booksAt) {
		a.unbooked = false
	}
	mayBook := !a.latestTurn.IsZero() && !a.unbooked
	switch {
	case !a.limiters.host.Serves(a.inRun):
		a.finish(Outcome{}, errs.ErrClosed)
	case refused && a.latestTurn.Before(r.earliestTurn):
		a.finish(r.outcome(now), nil)
	case refused && a.unbooked:
		a.sleepUntil(timeheap.Earlier(r.turn, r.booksAt))
	case r == nil || mayBook:
		a.ask(now)
	case r.beingAsked:
		r.followers = append(r.followers, a)
	default:
		a.askForFollowers(now, r)
	}
}

// ask sends the request that takes the units or books their turn.
func (a *Admission) ask(now time.Time) {
	host := a.limiters.host
	a.serial = host.NextSerial()
	a.resets = a.limiters.refusals.resets

	var patience time.Duration
	var waiter string
	if a.latestTurn.After(now) {
		patience = a.latestTurn.Sub(now)
		waiter = host.ID() + ":" + strconv.FormatUint(a.serial, 10)
	}
	request := a.Take(a.units, patience, waiter)
	request.KeyAlone = !a.needsAllKeys
	a.op = host.Request(request, a.answered)
}

func (a *Admission) answered(now time.Time, reply sender.Reply, err error) {
	a.op = nil
	if err == nil && reply.NeedsAllKeys() {
		a.needsAllKeys = true
		somebodyWaits := !a.ended() || a.asksFor != nil
		if somebodyWaits {
			a.ask(now)
		}
		return
	}

	var v store.Verdict
	if err == nil {
		v, err = a.Verdict(reply.Value)
	}
	refusals := &a.limiters.refusals
	if err == nil && a.resets == refusals.resets {
		refusals.learn(now, a.demand, v, reply.Sent, a.serial)
	}
	if a.asksFor != nil {
		a.tellFollowers(now, v.Remaining/a.units, err)
	}
	if err != nil {
		a.finish(Outcome{}, err)
		return
	}
	a.obey(now, v, reply.Sent)
}

// obey does what a verdict calls for. Its request left at sent.
func (a *Admission) obey(now time.Time, v store.Verdict, sent time.Time) {
	a.booking = v.Booking
	a.turn = now.Add(v.Turn)
	a.unusedAt = now.Add(v.Full)
	tooLate := a.turn.After(a.latestTurn)
	switch {
	case !a.booked() && (v.Taken || tooLate):
		a.finish(Outcome{Allowed: v.Taken, Remaining: v.Remaining, RetryAfter: v.Turn, ResetAfter: v.Full}, nil)
	case a.ended() || !a.limiters.host.Serves(a.inRun):
		a.giveUp(Outcome{}, errs.ErrClosed)
	case tooLate:
		// Redis booked a turn that was in time, but the request or its reply was slow.
		a.giveUp(Outcome{RetryAfter: v.Turn, ResetAfter: v.Full}, nil)
	case !a.booked():
		a.unbooked = true
		a.sleepUntil(now.Add(min(v.Turn, v.BooksIn)))
	default:
		a.sleepUntil(a.turn)
		if now.Sub(sent) > a.precision() {
			a.correctTurn(v, sent)
		}
	}
}

func (a *Admission) booked() bool { return a.booking != "" }

func (a *Admission) ended() bool { return a.done == nil }

// finish gives the caller its answer, unless it has had one.
func (a *Admission) finish(o Outcome, err error) {
	if a.ended() {
		return
	}
	done := a.done
	a.done = nil
	done(o, err)
}

// giveUp ends a call that sleeps or was about to, and gives back its turn.
func (a *Admission) giveUp(o Outcome, err error) {
	a.stopSleeping()
	a.giveBackTurn()
	a.finish(o, err)
}

// Cancel ends the call, unless it has ended. The error matches reason, or unanswered if Redis has
// not answered.
func (a *Admission) Cancel(reason, unanswered error) {
	host := a.limiters.host
	now := host.Lock()
	defer host.Unlock(now)
	if a.ended() {
		return
	}
	toldToWait := a.booked() || a.unbooked
	if toldToWait && a.op == nil {
		a.giveUp(Outcome{}, errs.Both(errs.ErrNotAcquired, reason))
		return
	}
	a.finish(Outcome{}, unanswered)
	// A request that has left runs on, because its reply may bring a turn to give back. So does one
	// whose reply other calls wait for.
	if a.op != nil && a.asksFor == nil {
		host.CancelIfUnsent(now, a.op, unanswered)
	}
}

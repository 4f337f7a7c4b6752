package rate

import (
	"errors"
	"time"

	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/timeheap"
)

func (a *Admission) sleepUntil(at time.Time) {
	a.limiters.host.SetTimer(&a.timer, at, a.wake)
	a.sleeper.Value = a
	a.limiters.sleeping.Set(&a.sleeper, at)
}

func (a *Admission) stopSleeping() {
	a.timer.Stop()
	a.sleeper.Remove()
}

func (a *Admission) wake(now time.Time) {
	a.stopSleeping()
	switch {
	case !a.booked():
		a.beginAgain(now)
	case now.Sub(a.turn) > a.missedAfter():
		a.giveBackTurn()
		a.ask(now)
	default:
		a.finish(Outcome{Allowed: true, ResetAfter: max(a.unusedAt.Sub(now), 0)}, nil)
	}
}

// beginAgain is for a call without a booking, whose units may fit now, or which may be able to book.
func (a *Admission) beginAgain(now time.Time) {
	refusals := &a.limiters.refusals
	if refusals.find(a.demand) == nil {
		// This refusal has lapsed already. It makes the calls that wake together share one request.
		refusals.remember(now, a.demand, store.Verdict{}, now)
	}
	a.hasFollowed = false
	a.begin(now)
}

// correctTurn follows a slow round trip. If it was the reply that was held up, the turn is sooner than
// it seems, and the server's clock tells by how much. The call keeps its booking and sleeps meanwhile,
// so a link that is always slow, or a request that fails, costs it nothing.
func (a *Admission) correctTurn(v store.Verdict, sent time.Time) {
	a.limiters.host.Request(a.ReadClock(), func(now time.Time, reply sender.Reply, err error) {
		stillSleeps := !a.ended() && a.booking == v.Booking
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

// giveBackTurn gives up the call's booking, if it has one.
func (a *Admission) giveBackTurn() {
	if !a.booked() {
		return
	}
	now := a.limiters.host.Now()
	retryUntil := timeheap.Earlier(a.turn, now.Add(store.ResendWindow))
	a.limiters.sendGiveBack(now, a.GiveBack(a.booking), retryUntil)
	a.booking = ""
}

// sendGiveBack tries again through an outage, until retryUntil. If Redis does not hear, the turn goes unused.
func (l *Limiters) sendGiveBack(now time.Time, request store.Request, retryUntil time.Time) {
	l.host.SendInBackground(now, &engine.Background{
		Request: engine.SameRequest(request),
		Again: func(now time.Time, reply sender.Reply, err error) bool {
			l.refusals.forget(request.Keys[0])
			if err == nil && reply.NeedsAllKeys() {
				request.KeyAlone = false
				l.sendGiveBack(now, request, retryUntil)
				return false
			}
			return errors.Is(err, errs.ErrUnavailable) && now.Before(retryUntil) && !l.host.Closed()
		},
	})
}

package engine

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/wait"
)

var errMaybeLost = fmt.Errorf("%w: the hold is over, but the request was sent again, and cannot tell whether its first copy ended the hold or it had been lost",
	errs.ErrUnknownOutcome)

// lost returns why the hold is not good until now, or nil. A grant that Close has ended is good
// for what is left of its lease.
func (g *Grant) lost(now time.Time) error {
	g.ended = nil // Its holder is letting go, and gets the answer from the call.
	if err := g.check(now); errors.Is(err, errs.ErrLost) {
		return err
	}
	if g.lease.Expired(now) {
		return errExpired
	}
	return nil
}

// fate returns what is to become of a hold that Redis may still have.
func fate(keep time.Duration) wait.Fate {
	if keep > 0 {
		return wait.Keep
	}
	return wait.Remove
}

// Release passes the grant to the next local waiter, or else ends it. If Redis cannot be told now,
// it is told in the background. unused means that no work was done, so there is no minimum hold,
// and the token of a Resume is made good again.
func (g *Grant) Release(unused bool, done func(error)) {
	e := g.engine
	now := e.lock()
	defer e.unlock(now)
	if g.pass(now) {
		done(nil)
		return
	}
	if unused && g.giveBack != nil {
		g.end(now, errs.ErrNotHeld)
		g.giveBack(now)
		done(nil)
		return
	}
	keep := g.keep(now)
	if unused {
		keep = 0
	}
	// Past its maximum a hold is lost to its holder, but Redis still has it.
	lost := g.lost(now)
	if lost != nil && (!errors.Is(lost, errTooLong) || g.lease.Expired(now)) {
		e.vacate(now, g.ticket, fate(keep))
		done(lost)
		return
	}
	op := &Op{engine: e, call: sender.Call{Request: g.Claim().Release().AsCleanup()}}
	if keep > 0 {
		op.call.Request = g.park(keep).AsCleanup()
	}
	op.done = func(now time.Time, r sender.Reply, err error) {
		if err == nil {
			e.vacate(now, g.ticket, wait.Gone)
			err = found(r)
		} else if e.vacate(now, g.ticket, fate(keep)); keep > 0 {
			g.parkLater(now, err)
		}
		done(cmp.Or(lost, err))
	}
	// First, so that the next local waiter's join travels right behind it.
	op.submit()
	g.end(now, errs.ErrNotHeld)
}

// park leaves the name taken for keep, under another owner, so that no late renewal can prolong it.
func (g *Grant) park(keep time.Duration) store.Request {
	return g.Claim().Rename(g.engine.waiting.Held(g.Claim().Object, g.terms).Claim.Owner, keep, false)
}

// parkLater follows a release within the minimum hold that has failed. It is tried again for as
// long as the lease would keep the name taken beyond the minimum.
func (g *Grant) parkLater(now time.Time, err error) {
	e := g.engine
	if !errors.Is(err, errs.ErrUnavailable) || e.phase == closed || g.lease.Expired(now.Add(g.keep(now))) {
		return
	}
	e.later(now, func(now time.Time) {
		if keep := g.keep(now); keep > 0 {
			e.request(g.park(keep), "", func(now time.Time, _ sender.Reply, err error) { g.parkLater(now, err) })
		} else {
			e.vacate(now, g.ticket, wait.Remove)
		}
	})
}

// found returns the error of a request that ends a hold, if it found none.
func found(r sender.Reply) error {
	switch {
	case r.Int >= 0:
		return nil
	case r.MaybeRan:
		return errMaybeLost
	}
	return errRemoved
}

// pass gives the grant to the next local waiter, if the turn allows.
func (g *Grant) pass(now time.Time) bool {
	if g.pinned.Load() || g.check(now) != nil || !g.ticket.InTurn() {
		return false
	}
	w := g.engine.names[g.Claim().Object].queue.Pass(now, g.ticket)
	if w == nil {
		return false
	}
	g.ended, g.began = nil, now
	g.count.Store(1)
	next, _ := w.Caller.(*Acquisition)
	next.finish(g, nil)
	return true
}

package engine

import (
	"errors"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/wait"
)

var errForeignFields = errors.New("the lock's hash has fields that others put there, and readers cannot share it with them")

// Downgrade ends an exclusive grant of a store.Lock that has no minimum hold, and makes a reader's
// of it, with no gap. If it fails, the name is freed.
func (g *Grant) Downgrade(done func(*Grant, error)) *Acquisition {
	e := g.engine
	a := &Acquisition{engine: e, object: g.Claim().Object}
	a.done = func(got Acquired, err error) {
		if err == nil {
			// MaxHold counts from when the write hold began.
			got.Grant.holderBegan = g.holderBegan
			got.Grant.setTimer()
		}
		done(got.Grant, err)
	}
	now := e.lock()
	defer e.unlock(now)

	err := g.unbind(now)
	if err == nil && !e.serves(g.terms.InRun) {
		err = errs.ErrClosed
	}
	// The name stays taken, so the local waiters can join Redis's queue at once.
	g.stopKeeping(now, errs.ErrNotHeld)
	if err != nil {
		g.endHold(now, wait.RemoveHold)
		a.fail(err)
		return a
	}
	a.replaceWithReadHold(now, g)
	return a
}

// replaceWithReadHold sends the request that turns the hold of write into a reader's.
func (a *Acquisition) replaceWithReadHold(now time.Time, write *Grant) {
	e := a.engine
	terms := write.terms
	terms.Weight = 1
	terms.Sharing = wait.Alone
	reader := e.waiting.NewHeldTicket(a.object, terms)
	a.waiter = wait.Waiter{Terms: terms, Ticket: reader}
	a.undoGrant = func(now time.Time) { e.endHold(now, reader, wait.RemoveHold) }

	var ttl time.Duration // With 0, the read hold keeps what is left of a fixed lease.
	if terms.Renewed {
		ttl = terms.TTL
	}
	// Shutdown waits for this request, as it did for the write hold.
	e.cleanups++
	op := write.letGo(now, ending{
		request: write.Claim().Downgrade(reader.Claim.Owner, ttl),
		refusal: downgradeRefusal,
		done: func(now time.Time, reply sender.Reply, err error) {
			e.cleanups--
			a.endOp()
			if err != nil {
				// The write hold's leave is ahead of this one, so a late copy finds no write to make a read of.
				a.returnGrant(now, err)
				return
			}
			if !terms.Renewed {
				// Extend may have made the lease longer than the terms say.
				a.waiter.Terms.TTL = reply.Millis()
			}
			a.takeGrant(now, validity(reply))
		},
	})
	a.beginOp(op)
}

func downgradeRefusal(reply sender.Reply) error {
	switch {
	case reply.Int == store.HasForeignFields:
		return errForeignFields
	case !isHeld(reply):
		return errRemoved
	}
	return nil
}

package engine

import (
	"errors"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/wait"
)

var errEntangled = errors.New("the lock's hash has fields that others put there, and readers cannot share it with them")

// Downgrade ends an exclusive grant of a store.Lock that has no minimum hold, and makes a reader's
// of it, with no gap. If it fails, the name is freed.
func (g *Grant) Downgrade(done func(*Grant, error)) *Acquisition {
	e, terms := g.engine, g.terms
	a := &Acquisition{engine: e, object: g.Claim().Object}
	a.done = func(got Acquired, err error) {
		read := got.Grant
		if err == nil {
			read.began = g.began // MaxHold counts on.
			read.arm()
		}
		done(read, err)
	}
	now := e.lock()
	defer e.unlock(now)
	err := g.lost(now)
	if err == nil && !e.serves(terms.InRun) {
		err = errs.ErrClosed
	}
	if g.end(now, errs.ErrNotHeld); err != nil {
		e.vacate(now, g.ticket, wait.Remove)
		a.finish(nil, err)
		return a
	}
	terms.Weight, terms.Sharing = 1, wait.Alone
	t := e.waiting.Held(a.object, terms)
	a.waiter = wait.Waiter{Terms: terms, Ticket: t}
	a.giveBack = func(now time.Time) { e.vacate(now, t, wait.Remove) }
	var ttl time.Duration
	if terms.Renewed {
		ttl = terms.TTL
	}
	e.releases++ // Shutdown waits for it, as it did for the write.
	a.request(g.Claim().Downgrade(t.Claim.Owner, ttl), func(now time.Time, r sender.Reply, err error) {
		switch e.releases--; {
		case err != nil:
		case r.Int == store.Entangled:
			err = errEntangled
		case r.Int < 0:
			err = errRemoved
		}
		if err != nil {
			// In this order, so that a late copy finds no write to make a read of.
			e.vacate(now, g.ticket, wait.Remove)
			a.returnGrant(now, err)
			return
		}
		if e.vacate(now, g.ticket, wait.Gone); !terms.Renewed {
			a.waiter.Terms.TTL = r.Millis() // Extend may have made it longer than the terms say.
		}
		a.takeUp(now, validity(r))
	})
	return a
}

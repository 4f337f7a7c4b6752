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

var errSpent = fmt.Errorf("%w: the token is spent or has expired", errs.ErrNotHeld)

// Transfer ends the grant, but leaves the name taken for ttl, by whoever has the token.
// If it fails, the name is freed, once any minimum hold is over.
func (g *Grant) Transfer(token string, ttl time.Duration, done func(error)) {
	e, parked := g.engine, g.Claim().Transferred(token)
	now := e.lock()
	defer e.unlock(now)
	if err := g.lost(now); err != nil {
		g.abandon(now, g.ticket)
		done(err)
		return
	}
	g.end(now, errs.ErrNotHeld)
	// As a release, so that neither Shutdown nor Close parts the lock from its token.
	op := &Op{engine: e, call: sender.Call{Request: g.Claim().Rename(parked.Owner, max(ttl, g.keep(now)), true).AsCleanup()}}
	op.done = func(now time.Time, r sender.Reply, err error) {
		if err == nil {
			e.vacate(now, g.ticket, wait.Gone)
			done(found(r))
			return
		}
		// In this order, so that a late copy finds nothing to rename.
		g.abandon(now, g.ticket)
		if g.abandon(now, &wait.Ticket{Claim: parked}); r.MaybeRan {
			err = errs.Both(err, errs.ErrUnknownOutcome) // If those do not get through, no lease undoes it.
		}
		done(err)
	}
	op.submit()
}

// abandon has Redis remove a ticket's hold, once the grant's minimum hold is over.
func (g *Grant) abandon(now time.Time, t *wait.Ticket) {
	e, keep := g.engine, g.keep(now)
	if e.vacate(now, t, fate(keep)); keep > 0 {
		// A ticket of its own: t may yet be waiting to send its tombstone.
		remove := func(now time.Time) { e.vacate(now, &wait.Ticket{Claim: t.Claim}, wait.Remove) }
		e.timers.Set(&timer{Value: tickFunc(remove)}, now.Add(keep))
	}
}

// Resume makes a grant of a token from Transfer. If it fails, the token is made good again.
func (e *Engine) Resume(o store.Object, terms wait.Terms, token string, done func(*Grant, error)) *Acquisition {
	a, parked := &Acquisition{engine: e, object: o, resumes: true}, o.Transferred(token)
	a.done = func(got Acquired, err error) { done(got.Grant, err) }
	defer e.unlock(e.lock())
	if !e.serves(terms.InRun) {
		a.finish(nil, errs.ErrClosed)
		return a
	}
	// The look tells for how long the token would have to be good again.
	a.request(parked.Renew(0, 0), func(now time.Time, look sender.Reply, err error) {
		if err == nil && look.Int < 0 {
			err = errSpent
		}
		if err != nil || a.quit != nil {
			a.finish(nil, cmp.Or(err, a.quit))
			return
		}
		terms.Label = cmp.Or(terms.Label, store.TokenLabel(token))
		t, expiry := e.waiting.Held(o, terms), now.Add(look.Millis())
		a.waiter = wait.Waiter{Terms: terms, Ticket: t}
		a.giveBack = func(now time.Time) {
			u := &unresume{engine: e, claim: t.Claim, parked: parked.Owner, expiry: expiry, until: now.Add(max(terms.TTL, terms.MinHold, store.Window))}
			u.tick(now)
		}
		a.request(parked.Rename(t.Claim.Owner, max(terms.TTL, terms.MinHold), true), func(now time.Time, r sender.Reply, err error) {
			if err == nil && r.Int < 0 {
				err = errSpent
			}
			switch {
			case err == nil:
				a.takeUp(now, validity(r))
			case r.MaybeRan:
				a.returnGrant(now, errs.Both(err, errs.ErrUnknownOutcome))
			default:
				a.finish(nil, err)
			}
		})
	})
	return a
}

// unresume gives a lock back to its token, after a Resume that failed but may have taken it.
type unresume struct {
	engine        *Engine
	claim         store.Claim
	parked        string
	expiry, until time.Time // the token's, and when to give up
	barred        bool      // no late copy of the Resume can take it again
}

func (u *unresume) tick(now time.Time) {
	e := u.engine
	r := u.claim.Tombstone()
	if u.barred {
		r = u.claim.Rename(u.parked, max(u.expiry.Sub(now), time.Millisecond), false)
	}
	e.request(r, "", func(now time.Time, _ sender.Reply, err error) {
		switch {
		case err == nil && !u.barred:
			u.barred = true
			u.tick(now)
		case err != nil && !errors.Is(err, errs.ErrClosed) && now.Before(u.until):
			e.later(now, u.tick)
		}
	})
}

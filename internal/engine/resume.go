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

var errTokenSpent = fmt.Errorf("%w: the token is spent or has expired", errs.ErrNotHeld)

// Resume makes a grant of a token from Transfer. If it fails, the token is restored.
func (e *Engine) Resume(o store.Object, terms wait.Terms, token string, done func(*Grant, error)) *Acquisition {
	terms.Label = cmp.Or(terms.Label, store.TokenLabel(token))
	a := &Acquisition{engine: e, object: o, spendsToken: true}
	a.waiter.Terms = terms
	a.done = func(got Acquired, err error) { done(got.Grant, err) }
	now := e.lock()
	defer e.unlock(now)
	if !a.mayGoOn() {
		a.fail(errs.ErrClosed)
		return a
	}

	// It first looks when the token expires, since that has to be restored too.
	transferred := o.Transferred(token)
	a.request(transferred.Renew(0, 0), func(now time.Time, look sender.Reply, err error) {
		switch {
		case err != nil:
			a.fail(err)
		case !isHeld(look):
			a.fail(errTokenSpent)
		case a.cancelErr != nil:
			a.fail(a.cancelErr)
		default:
			a.spendToken(transferred, now.Add(look.Millis()))
		}
	})
	return a
}

// spendToken renames the token's hold to a new owner, whose grant the caller then gets.
func (a *Acquisition) spendToken(transferred store.Claim, tokenExpiry time.Time) {
	e := a.engine
	terms := a.waiter.Terms
	ticket := e.waiting.NewHeldTicket(a.object, terms)
	ttl := max(terms.TTL, terms.MinHold)
	a.waiter.Ticket = ticket
	a.undoGrant = func(now time.Time) {
		r := tokenRestorer{
			engine:      e,
			resumed:     ticket.Claim,
			tokenOwner:  transferred.Owner,
			tokenExpiry: tokenExpiry,
			giveUpAt:    now.Add(max(ttl, store.ResendWindow)),
		}
		r.start(now)
	}
	a.request(transferred.Rename(ticket.Claim.Owner, ttl, true), func(now time.Time, reply sender.Reply, err error) {
		if err == nil && !isHeld(reply) {
			err = errTokenSpent
		}
		switch {
		case err == nil:
			a.takeGrant(now, validity(reply))
		case reply.MaybeRan:
			a.returnGrant(now, errs.Both(err, errs.ErrUnknownOutcome))
		default:
			a.fail(err)
		}
	})
}

// tokenRestorer gives a lock back to its token, after a Resume that failed but may have taken it.
type tokenRestorer struct {
	engine      *Engine
	resumed     store.Claim
	tokenOwner  string
	tokenExpiry time.Time
	giveUpAt    time.Time
}

// start sets a tombstone first, so that no late copy of the Resume can take the lock again.
func (r *tokenRestorer) start(now time.Time) {
	r.engine.tryNow(now, &Background{
		Request: SameRequest(r.resumed.Tombstone()),
		Again: func(now time.Time, reply sender.Reply, err error) bool {
			if err == nil {
				r.engine.tryNow(now, &Background{Request: r.renameBack, Again: r.worthTryingAgain})
				return false
			}
			return r.worthTryingAgain(now, reply, err)
		},
	})
}

func (r *tokenRestorer) renameBack(now time.Time) (store.Request, bool) {
	ttl := max(r.tokenExpiry.Sub(now), time.Millisecond)
	return r.resumed.Rename(r.tokenOwner, ttl, false), true
}

func (r *tokenRestorer) worthTryingAgain(now time.Time, _ sender.Reply, err error) bool {
	return err != nil && !errors.Is(err, errs.ErrClosed) && now.Before(r.giveUpAt)
}

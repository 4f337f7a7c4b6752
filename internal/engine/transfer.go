package engine

import (
	"time"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/wait"
)

// Transfer ends the grant, but leaves the name taken for ttl, by whoever has the token.
// If it fails, the name is freed, once any minimum hold is over.
func (g *Grant) Transfer(token string, ttl time.Duration, done func(error)) {
	now := g.engine.lock()
	defer g.engine.unlock(now)
	loss := g.unbind(now)
	if loss != nil {
		g.removeAfterMinHold(now, g.ticket)
		done(loss)
		return
	}
	// The name stays taken, so the local waiters can join Redis's queue at once.
	g.stopKeeping(now, errs.ErrNotHeld)

	transferred := g.Claim().Transferred(token)
	rename := g.Claim().Rename(transferred.Owner, max(ttl, g.minHoldLeft(now)), true)
	g.letGo(now, ending{
		// It is a cleanup request, so that neither Shutdown nor Close parts the lock from its token.
		request: rename.AsCleanup(),
		afterFailure: func(now time.Time, reply sender.Reply, err error) error {
			// The old owner goes first, so that a late copy finds nothing to rename.
			g.removeAfterMinHold(now, g.ticket)
			g.removeAfterMinHold(now, &wait.Ticket{Claim: transferred})
			if reply.MaybeRan {
				// If the removals do not get through either, the name stays taken for ttl.
				return errs.Both(err, errs.ErrUnknownOutcome)
			}
			return err
		},
		done: func(_ time.Time, _ sender.Reply, err error) { done(err) },
	})
}

// removeAfterMinHold has Redis remove a ticket's hold, once the grant's minimum hold is over.
func (g *Grant) removeAfterMinHold(now time.Time, t *wait.Ticket) {
	e := g.engine
	minHoldLeft := g.minHoldLeft(now)
	e.endHold(now, t, holdEndFor(minHoldLeft))
	if minHoldLeft == 0 {
		return
	}
	e.runAt(now.Add(minHoldLeft), func(now time.Time) {
		// This takes a new ticket, because t may still be waiting to send its tombstone.
		e.endHold(now, &wait.Ticket{Claim: t.Claim}, wait.RemoveHold)
	})
}

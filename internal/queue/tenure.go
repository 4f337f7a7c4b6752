package queue

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/lease"
	"github.com/rcoord/rcoord/internal/store"
)

// Tenure is a client's ownership of a name in Redis. During a turn it serves several local
// holders, one after another.
type Tenure struct {
	*lease.Lease
	table     *Table
	ticket    *ticket
	keepUntil time.Time // the end of the minimum hold
	pinned    atomic.Bool
}

// Claim returns what the tenure owns.
func (n *Tenure) Claim() *store.Claim { return &n.ticket.claim }

// Pin keeps the tenure from being passed on, so that the next holder is another owner, whom
// this holder's late requests cannot pass for.
func (n *Tenure) Pin() { n.pinned.Store(true) }

// EndTurn lets the local waiters queue in Redis. It is for a tenure that has been lost.
func (n *Tenure) EndTurn() {
	n.table.mu.Lock()
	defer n.table.mu.Unlock()
	n.ticket.endTurn()
}

// ForgoMinHold makes Release free the name at once.
func (n *Tenure) ForgoMinHold() { n.keepUntil = time.Time{} }

// keep returns what is left of the minimum hold, rounded up to Redis's milliseconds.
func (n *Tenure) keep() time.Duration {
	if n.keepUntil.IsZero() {
		return 0
	}
	if left := time.Until(n.keepUntil); left > 0 {
		return left + time.Millisecond
	}
	return 0
}

// Extend gives a fixed lease d from now, and leaves the minimum hold as it is.
func (n *Tenure) Extend(ctx context.Context, d time.Duration) error {
	return n.Lease.Extend(ctx, d, n.keep())
}

// Release passes the tenure to the next local waiter, or else ends it. If Redis cannot be
// told now, it is told in the background.
func (n *Tenure) Release(ctx context.Context) error {
	if n.pass() {
		return nil
	}
	lost := n.Stop()
	// Redis may keep a lost hold for a little longer, but must keep a minimum hold.
	keep := n.keep()
	minHold := keep > 0
	if lost != nil {
		n.vacate(!minHold)
		return lost
	}
	var err error
	if ctx = context.WithoutCancel(ctx); minHold {
		// Under another owner, a late renewal cannot prolong it.
		_, err = n.Claim().Rename(ctx, n.table.NewOwner(), keep)
	} else {
		err = n.Claim().Release(ctx)
	}
	if errors.Is(err, errs.ErrLost) {
		n.vacate(false)
		return lease.ErrRemoved
	}
	n.vacate(err != nil && !minHold)
	return err
}

func (n *Tenure) vacate(leave bool) {
	n.table.mu.Lock()
	defer n.table.mu.Unlock()
	n.table.vacate(n.ticket, leave)
}

// pass gives the tenure to the party's next waiter if the turn allows, or else ends the turn.
func (n *Tenure) pass() bool {
	good := !n.pinned.Load() && n.Bind(nil) == nil
	t := n.table
	t.mu.Lock()
	defer t.mu.Unlock()
	p := n.ticket.party
	if p == nil || !good || p.first == nil || !time.Now().Before(p.turnEnd) {
		n.ticket.endTurn()
		return false
	}
	p.first.passed = n
	p.serve(p.first, nil)
	return true
}

func parkedOwner(token string) string { return token + ":0:transferred" }

// Transfer ends the tenure but leaves the name taken for ttl, and returns the token for Resume.
// If it fails, the name is freed.
func (n *Tenure) Transfer(ctx context.Context, ttl time.Duration) (string, error) {
	token, ttl := uuid.NewString(), max(ttl, n.keep())
	err := n.Stop()
	if err == nil {
		_, err = n.Claim().Rename(ctx, parkedOwner(token), ttl)
	}
	if err == nil && n.table.Runner.Acked() {
		_, err = store.Claim{Object: n.Claim().Object, Owner: parkedOwner(token)}.Confirm(ctx, ttl)
	}
	n.vacate(err != nil)
	if err != nil {
		n.table.abandon(granted(n.Claim().Object, parkedOwner(token), 0))
		return "", err
	}
	return token, nil
}

// Resume makes a tenure of a token from Transfer. It returns ErrNotHeld if the token is no good.
func (t *Table) Resume(ctx context.Context, o store.Object, terms Terms, token string) (*Tenure, error) {
	if !t.calls.Enter() {
		return nil, errs.ErrClosed
	}
	defer t.calls.Leave()
	tk := granted(o, t.NewOwner(), max(terms.TTL, terms.MinHold))
	v, err := store.Claim{Object: o, Owner: parkedOwner(token)}.Rename(ctx, tk.claim.Owner, tk.ttl)
	var n *Tenure
	if err == nil {
		n, err = t.takeUp(ctx, tk, terms, v, false)
	}
	switch {
	case errors.Is(err, errs.ErrLost):
		return nil, errs.Both(errs.ErrNotHeld, errors.New("the token is spent or has expired"))
	case err != nil:
		t.abandon(tk)
	}
	return n, err
}

// granted returns a ticket for a hold that did not come through the queue.
func granted(o store.Object, owner string, ttl time.Duration) *ticket {
	return &ticket{claim: store.Claim{Object: o, Owner: owner}, ttl: ttl, state: done, sent: true}
}

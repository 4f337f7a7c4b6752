// Package hold is what the caller of a leased primitive holds: a context that ends on loss, and
// re-entry through that context.
//
// The holds that stem from one acquisition form a tree. A hold admits one exclusive child at a
// time, or any number of reading ones, until the child's whole subtree is released. Redis sees
// only the tree, which ends with its last hold.
package hold

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/rcoord/rcoord/internal/errs"
)

// Grant is the lease that a tree stands on.
type Grant interface {
	// Err returns why the lease has ended, or nil. It reads the clock.
	Err() error
	// SetCount is told how many holds there are.
	SetCount(int)
	// AfterEnd has a function called when the lease ends, or at once if it has.
	AfterEnd(func(error)) (stop func())
}

// Key names a lock of one client. Holds with the zero Key cannot be re-entered.
type Key struct{ Client, Name string }

// Tree is the holds on one grant. Its mutex guards them too.
type Tree struct {
	grant Grant
	key   Key

	mu    sync.Mutex
	live  []*Hold // those not released
	err   error   // why the lease ended
	stop  error   // why the holders were asked to stop
	root  Hold
	first [1]*Hold
}

// Hold is one acquisition, or one re-entry.
type Hold struct {
	ctx     heldContext
	from    context.Context // what ctx is a child of
	run     context.Context // the ctx of the ronce function that took the hold, or nil
	cancel  context.CancelCauseFunc
	tree    *Tree
	parent  *Hold // the hold that this one re-entered
	reading bool
	waited  bool

	released bool
	err      error         // why Done is closed
	done     chan struct{} // made on demand
	onEnd    func(error)
	writer   bool // an exclusive child's subtree is live
	readers  int  // the reading children whose subtrees are
	waiters  []*child

	detached map[*detached]struct{} // the ctxs that end when the hold is released
}

// Plant starts a tree, and returns its outermost hold.
func (t *Tree) Plant(ctx context.Context, grant Grant, key Key, reading bool) *Hold {
	t.grant, t.key, t.first[0] = grant, key, &t.root
	t.live = t.first[:]
	t.root.run = Detached(ctx)
	t.root.init(ctx, t, nil, reading)
	return &t.root
}

func (h *Hold) init(ctx context.Context, t *Tree, parent *Hold, reading bool) {
	h.from, h.tree, h.parent, h.reading = ctx, t, parent, reading
	h.ctx.hold, h.ctx.outer = h, carried(ctx)
	h.ctx.Context, h.cancel = context.WithCancelCause(ctx)
}

// Grant returns what the hold's tree was planted on.
func (h *Hold) Grant() Grant { return h.tree.grant }

// Outermost reports whether the hold is not a re-entry.
func (h *Hold) Outermost() bool { return h.parent == nil }

// Context returns the held ctx.
func (h *Hold) Context() context.Context { return &h.ctx }

// Done is closed when the hold is released or lost.
func (h *Hold) Done() <-chan struct{} {
	h.tree.check()
	h.tree.mu.Lock()
	defer h.tree.mu.Unlock()
	if h.done == nil {
		if h.done = make(chan struct{}); h.err != nil {
			close(h.done)
		}
	}
	return h.done
}

// Err returns nil while Done is open, and then why it was closed.
func (h *Hold) Err() error {
	h.tree.check()
	return h.KnownErr()
}

// KnownErr is Err without a look at the clock.
func (h *Hold) KnownErr() error {
	h.tree.mu.Lock()
	defer h.tree.mu.Unlock()
	return h.err
}

// Released reports whether the holder has ended the hold.
func (h *Hold) Released() bool {
	h.tree.mu.Lock()
	defer h.tree.mu.Unlock()
	return h.released
}

// check ends the holds if the lease has ended.
func (t *Tree) check() {
	if err := t.grant.Err(); err != nil {
		t.End(err)
	}
}

// End ends the holds that have not been released.
func (t *Tree) End(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err == nil && len(t.live) > 0 {
		t.err = err
		for _, h := range t.live {
			h.end(err)
			h.dismissWaiters() // Also those that Stop has spared.
		}
	}
}

// Stop asks the holders to stop, while the lease goes on. A ronce function is left to finish, so
// the holds that it has taken end only if they outlast it.
func (t *Tree) Stop(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stop = err
	for _, h := range t.live {
		h.endAfterRun(err)
	}
}

// endAfterRun ends the hold, once the ronce function that took it has ended. The tree's mutex is held.
func (h *Hold) endAfterRun(err error) {
	if h.run == nil {
		h.end(err)
		return
	}
	context.AfterFunc(h.run, func() {
		h.tree.mu.Lock()
		defer h.tree.mu.Unlock()
		h.end(err)
	})
}

func (h *Hold) end(err error) {
	if h.err != nil {
		return
	}
	h.err = err
	h.cancel(err)
	if h.done != nil {
		close(h.done)
	}
	if h.onEnd != nil {
		h.onEnd(err)
	}
	h.dismissWaiters()
}

// Retire ends the hold. If it was its tree's last, the caller has to release the grant.
func (h *Hold) Retire() (last bool, err error) {
	t := h.tree
	ended := t.grant.Err() // Not t.err: a lease can be lost after its holders were told to stop.
	if ended != nil {
		t.End(ended)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if h.released {
		return false, errs.ErrNotHeld
	}
	if h.leave(); len(t.live) > 0 && errors.Is(ended, errs.ErrLost) {
		return false, ended
	}
	return len(t.live) == 0, nil
}

// RetireAlone is Retire for a hold that is its tree's only one. If it fails the hold is as it was.
// A refusal makes it fail, unless the hold is lost, which the grant will tell.
func (h *Hold) RetireAlone(refusal error) error {
	t := h.tree
	t.check()
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case h.released:
		return h.err
	case len(t.live) == 1 && errors.Is(h.err, errs.ErrLost):
		refusal = nil
		h.leave()
	case len(t.live) > 1 && h.err != nil:
		return h.err
	case len(t.live) > 1:
		return errs.Invalid("the lock has been re-entered; release the other holds first")
	case refusal == nil:
		h.leave()
	}
	return refusal
}

// leave takes the hold out of its tree.
func (h *Hold) leave() {
	t := h.tree
	h.released = true
	h.end(errs.ErrNotHeld)
	h.dismissWaiters() // Also those that Stop has spared.
	h.endDetached()
	// From the back: holds are mostly released innermost first.
	for i := len(t.live) - 1; i >= 0; i-- {
		if t.live[i] == h {
			t.live = slices.Delete(t.live, i, i+1)
			break
		}
	}
	if len(t.live) > 0 {
		t.grant.SetCount(len(t.live))
	}
	h.prune()
}

// Package hold is what the caller of a leased primitive holds: a context that ends on loss,
// re-entry through that context, and the calls that only a holder may make.
//
// The holds that stem from one acquisition are a family, and form a tree. A hold admits one
// exclusive child at a time, or any number of reading ones, until the child's whole subtree is
// released. Redis sees only the family, which ends with its last hold.
package hold

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rcoord/rcoord/internal/core"
	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/event"
	"github.com/rcoord/rcoord/internal/queue"
)

// family is the holds on one tenure. Its mutex guards them too.
type family struct {
	core   *core.Core
	tenure *queue.Tenure
	began  time.Time

	mu    sync.Mutex
	live  []*Hold // those not released
	first [1]*Hold
	err   error // why the lease ended
	fence int64
}

// Hold is one acquisition, or one re-entry.
type Hold struct {
	ctx     heldContext
	cancel  context.CancelCauseFunc
	family  *family
	outer   *Hold // the previous hold in ctx, of whatever name
	parent  *Hold // the hold that this one re-entered
	reading bool

	released bool
	err      error         // why Done is closed
	done     chan struct{} // made on demand
	onEnd    func(error)
	writer   bool // an exclusive child's subtree is live
	readers  int  // the reading children whose subtrees are
	waiters  []*child
}

type contextKey struct{}

// heldContext carries a hold.
type heldContext struct {
	context.Context
	hold *Hold
}

func (c *heldContext) Value(key any) any {
	if key == (contextKey{}) {
		return c.hold
	}
	return c.Context.Value(key)
}

// Err looks at the clock, so that a process that was paused past its lease cannot act on a
// check made before the timer has fired.
func (c *heldContext) Err() error {
	if c.Context.Err() == nil {
		for h := c.hold; h != nil; h = h.outer {
			_ = h.Err()
		}
	}
	return c.Context.Err()
}

func carried(ctx context.Context) *Hold {
	h, _ := ctx.Value(contextKey{}).(*Hold)
	return h
}

// Detach returns a ctx that carries no holds.
func Detach(ctx context.Context) context.Context {
	return context.WithValue(ctx, contextKey{}, (*Hold)(nil))
}

func newHold(ctx context.Context, f *family, parent *Hold, reading bool) *Hold {
	h := &Hold{family: f, outer: carried(ctx), parent: parent, reading: reading}
	h.ctx.hold = h
	h.ctx.Context, h.cancel = context.WithCancelCause(ctx)
	return h
}

// Context returns the held ctx.
func (h *Hold) Context() context.Context { return &h.ctx }

// Done is closed when the hold is released or lost.
func (h *Hold) Done() <-chan struct{} {
	_ = h.Err()
	h.family.mu.Lock()
	defer h.family.mu.Unlock()
	if h.done == nil {
		if h.done = make(chan struct{}); h.err != nil {
			close(h.done)
		}
	}
	return h.done
}

// Err returns nil while Done is open, and then why it was closed.
func (h *Hold) Err() error {
	f := h.family
	f.check()
	f.mu.Lock()
	defer f.mu.Unlock()
	return h.err
}

// check ends the holds if the lease has ended.
func (f *family) check() {
	if err := f.tenure.Err(); err != nil {
		f.end(err)
	}
}

// LeaseEnded implements lease.Holder.
func (f *family) LeaseEnded(err error) {
	f.end(err)
	f.tenure.EndTurn()
}

func (f *family) end(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil && len(f.live) > 0 {
		f.err = err
		for _, h := range f.live {
			h.end(err)
		}
	}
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
	for _, w := range h.waiters {
		close(w.ready)
	}
	h.waiters = nil
}

// Release ends the hold, and with the family's last the tenure.
func (h *Hold) Release(ctx context.Context) error {
	if last, err := h.retire(); !last {
		return err
	}
	return h.family.release(ctx)
}

// retire is the local half of Release. If h was its family's last hold, the caller owes release.
func (h *Hold) retire() (last bool, err error) {
	f := h.family
	f.check()
	f.mu.Lock()
	defer f.mu.Unlock()
	if h.released {
		return false, errs.ErrNotHeld
	}
	if h.leave(); len(f.live) > 0 && errors.Is(f.err, errs.ErrLost) {
		return false, f.err
	}
	return len(f.live) == 0, nil
}

// release gives up the tenure of a family that has no holds left.
func (f *family) release(ctx context.Context) error {
	ctx = OrBackground(ctx) // Releasing matters more than the complaint.
	err := f.tenure.Release(ctx)
	if errors.Is(err, errs.ErrUnavailable) && f.core.Config().OwnsRedis && f.core.Life().Err() != nil {
		err = errs.ErrClosed
	}
	f.released(ctx, err)
	return err
}

func (f *family) released(ctx context.Context, err error) {
	claim := f.tenure.Claim()
	f.core.Config().Sink.Emit(ctx, event.Release, claim.Primitive, claim.Key, f.began, err)
}

// leave takes the hold out of its family.
func (h *Hold) leave() {
	f := h.family
	h.released = true
	h.end(errs.ErrNotHeld)
	// From the back: holds are mostly released innermost first.
	for i := len(f.live) - 1; i >= 0; i-- {
		if f.live[i] == h {
			f.live = slices.Delete(f.live, i, i+1)
			break
		}
	}
	if len(f.live) > 0 {
		f.tenure.SetCount(len(f.live))
	}
	h.prune()
}

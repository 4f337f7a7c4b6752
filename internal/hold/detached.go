package hold

import (
	"context"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
)

// detached is the state of a ctx from WithoutCaller.
type detached struct {
	cancel context.CancelCauseFunc
	holds  []*Hold // those that it ends with
}

// WithoutCaller returns a ctx for work under h that must not be cut short. It has the values and
// the holds of h's ctx, but it does not end because h's caller has gone, or because Shutdown has
// told the holders to stop. It ends at deadline, unless that is zero, and when any of its holds is
// released or its lease ends. The caller must call end, which cancels it too.
func (h *Hold) WithoutCaller(deadline time.Time) (ctx context.Context, end context.CancelCauseFunc) {
	var stops []func()
	inner := context.WithoutCancel(h.Context())
	if !deadline.IsZero() {
		var stop context.CancelFunc
		inner, stop = context.WithDeadline(inner, deadline) //nolint:gosec // end calls it.
		stops = append(stops, stop)
	}
	inner, cancel := context.WithCancelCause(inner)
	d := &detached{cancel: cancel}
	for _, other := range h.ctx.holds() {
		// A ctx that has outlived one of its holds was detached from it on purpose.
		if other.over() && h.ctx.Err() == nil {
			continue
		}
		d.holds = append(d.holds, other)
		stops = append(stops, other.cancelAtRelease(d), other.tree.grant.AfterEnd(cancel))
	}
	end = func(cause error) {
		cancel(cause)
		for _, stop := range stops {
			stop()
		}
	}
	return &heldContext{Context: inner, hold: h, outer: h.ctx.outer, detached: d}, end
}

// Detached returns the innermost ctx from WithoutCaller that ctx stems from and that has not ended, or nil.
func Detached(ctx context.Context) context.Context {
	for held := carried(ctx); held != nil; held = held.outer {
		if held.detached != nil && held.Err() == nil {
			return held
		}
	}
	return nil
}

// holds returns every hold that the ctx carries.
func (c *heldContext) holds() (holds []*Hold) {
	for held := c; held != nil; held = held.outer {
		if held.bundle != nil {
			holds = append(holds, held.bundle.holds...)
		} else {
			holds = append(holds, held.hold)
		}
	}
	return holds
}

// over reports whether the hold has been released or its lease has ended. If so, its ctx has ended.
func (h *Hold) over() bool {
	t := h.tree
	if err := t.grant.Err(); err != nil {
		t.End(err)
		return true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return h.released
}

// cancelAtRelease has d cancelled when the hold is released, or at once if it has been.
func (h *Hold) cancelAtRelease(d *detached) (stop func()) {
	t := h.tree
	t.mu.Lock()
	defer t.mu.Unlock()
	if h.detached == nil {
		h.detached = map[*detached]struct{}{}
	}
	h.detached[d] = struct{}{}
	if h.released {
		h.endDetached()
	}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(h.detached, d)
	}
}

// endDetached follows the hold's release. The tree's mutex is held.
func (h *Hold) endDetached() {
	for d := range h.detached {
		d.cancel(errs.ErrNotHeld)
	}
	h.detached = nil
}

// check cancels the ctx if the lease of any of its holds has ended. It reads the clock.
func (d *detached) check() {
	for _, h := range d.holds {
		if err := h.tree.grant.Err(); err != nil {
			d.cancel(err)
		}
	}
}

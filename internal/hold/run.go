package hold

import (
	"context"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
)

// run is the state of a ctx from WithoutCaller. That ctx is not a child of the held ctxs, so the run
// has to watch their holds itself.
type run struct {
	cancel context.CancelCauseFunc
	holds  []*Hold // the run ends with any of these
}

// WithoutCaller returns the ctx for a run under h. It has the values and the holds of h's ctx, but
// it does not end because h's caller has gone, or because Shutdown has asked the holders to stop.
// It ends at deadline, unless that is zero, and when any of its holds is released or its lease ends.
// The caller must call end, which also cancels it.
func (h *Hold) WithoutCaller(deadline time.Time) (ctx context.Context, end context.CancelCauseFunc) {
	var stops []func()
	inner := context.WithoutCancel(h.Context())
	if !deadline.IsZero() {
		var stop context.CancelFunc
		inner, stop = context.WithDeadline(inner, deadline) //nolint:gosec // end calls it.
		stops = append(stops, stop)
	}
	inner, cancel := context.WithCancelCause(inner)

	r := &run{cancel: cancel}
	for _, carried := range h.ctx.allHolds() {
		// If the ctx is live although this hold is not, the caller has used context.WithoutCancel to
		// go on without the hold. The run then does not depend on it either.
		if carried.releasedOrLeaseEnded() && h.ctx.Err() == nil {
			continue
		}
		r.holds = append(r.holds, carried)
		stops = append(stops, carried.cancelAtRelease(r))
		stops = append(stops, carried.set.grant.AfterEnd(cancel))
	}

	end = func(cause error) {
		cancel(cause)
		for _, stop := range stops {
			stop()
		}
	}
	return &heldContext{Context: inner, hold: h, outer: h.ctx.outer, run: r}, end
}

// EnclosingRun returns the ctx of the innermost run that ctx derives from and that has not ended, or nil.
func EnclosingRun(ctx context.Context) context.Context {
	for held := carriedBy(ctx); held != nil; held = held.outer {
		if held.run != nil && held.Err() == nil {
			return held
		}
	}
	return nil
}

// checkLeases reads the clock, and cancels the run if the lease of any of its holds has ended.
func (r *run) checkLeases() {
	for _, h := range r.holds {
		if err := h.set.grant.Err(); err != nil {
			r.cancel(err)
		}
	}
}

// releasedOrLeaseEnded reports whether the hold has been released or its lease has ended. If so, the
// hold's ctx has ended by the time it returns.
func (h *Hold) releasedOrLeaseEnded() bool {
	if err := h.set.grant.Err(); err != nil {
		h.set.End(err)
		return true
	}
	return h.Released()
}

// cancelAtRelease has r cancelled when the hold is released, or immediately if it has been.
func (h *Hold) cancelAtRelease(r *run) (stop func()) {
	h.set.mu.Lock()
	defer h.set.mu.Unlock()
	if h.runs == nil {
		h.runs = map[*run]struct{}{}
	}
	h.runs[r] = struct{}{}
	if h.released {
		h.cancelRuns()
	}
	return func() {
		h.set.mu.Lock()
		defer h.set.mu.Unlock()
		delete(h.runs, r)
	}
}

// cancelRuns ends the runs that depend on a hold which has been released. The Set's mutex is held.
func (h *Hold) cancelRuns() {
	for r := range h.runs {
		r.cancel(errs.ErrNotHeld)
	}
	h.runs = nil
}

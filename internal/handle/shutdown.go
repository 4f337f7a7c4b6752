package handle

import (
	"context"
	"errors"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/hold"
	"github.com/rcoord/rcoord/internal/wait"
)

// Shutdown ends the held ctxs to ask their holders to stop, and keeps the holds while it waits. A
// holder that is stopping has its last writes to make, and the only ctx that it has is the held one.

// standing returns nil while Redis keeps the hold for its holder, which it does while Shutdown waits.
func (h Hold) standing() error {
	err := h.Err()
	if !errors.Is(err, errs.ErrClosed) {
		return err
	}
	if h.Released() {
		return errs.ErrNotHeld
	}
	return treeOf(h.Hold).Err()
}

// endedByShutdown reports whether ctx has ended only because the hold's client is shutting down.
func (h Hold) endedByShutdown(ctx context.Context) bool {
	return errors.Is(context.Cause(ctx), errs.ErrClosed) && treeOf(h.Hold).AwaitedByShutdown()
}

// ignoreShutdown returns a ctx that ends when ctx does, unless Shutdown is the cause. It keeps ctx's
// deadline in either case. The caller must call stop.
func (h Hold) ignoreShutdown(ctx context.Context) (_ context.Context, stop func()) {
	if ctx.Err() != nil && !h.endedByShutdown(ctx) {
		return ctx, func() {}
	}
	call, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stopFollowing := context.AfterFunc(ctx, func() {
		// A deadline ends the call by its own timer, so that the error says DeadlineExceeded.
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) && !h.endedByShutdown(ctx) {
			cancel(context.Cause(ctx))
		}
	})
	stopTimer := func() {}
	if deadline, ok := ctx.Deadline(); ok {
		call, stopTimer = context.WithDeadline(call, deadline)
	}
	return call, func() {
		stopFollowing()
		stopTimer()
		cancel(nil)
	}
}

// Shutdown lets a ronce function finish, since work that is interrupted is done again by the next
// caller. So the function can still acquire, and the holds that it takes are not asked to stop.

// termsFor returns the terms of an acquire with ctx.
func (s *Spec) termsFor(ctx context.Context) wait.Terms {
	terms := s.Terms
	terms.InRun = hold.Detached(ctx) != nil
	return terms
}

// grantEnded passes on to the holds what their grant says. ErrClosed may be only Shutdown's request to stop.
func (t *tree) grantEnded(err error) {
	if !errors.Is(err, errs.ErrClosed) {
		t.holds.End(err)
		return
	}
	t.holds.Stop(err)
	t.AfterEnd(t.holds.End) // The grant calls this function only once, and can still be lost or closed.
}

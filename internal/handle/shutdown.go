package handle

import (
	"context"
	"errors"

	"github.com/rcoord/rcoord/internal/errs"
)

// errIgnoringShutdown is like Err, but it returns nil for a holder that has only been asked to stop.
// Redis keeps that holder's lock while Shutdown waits.
func (h Hold) errIgnoringShutdown() error {
	err := h.Err()
	if !errors.Is(err, errs.ErrClosed) {
		return err
	}
	if h.Released() {
		return errs.ErrNotHeld
	}
	return h.holder().Err()
}

// endedByShutdown reports whether ctx has ended only because the hold's client is shutting down.
func (h Hold) endedByShutdown(ctx context.Context) bool {
	return errors.Is(context.Cause(ctx), errs.ErrClosed) && h.holder().AwaitedByShutdown()
}

// ignoreShutdown returns a ctx that ends when ctx does, unless Shutdown is the cause. It keeps ctx's
// deadline in either case. The caller must call stop.
func (h Hold) ignoreShutdown(ctx context.Context) (_ context.Context, stop func()) {
	if ctx.Err() != nil && !h.endedByShutdown(ctx) {
		return ctx, func() {}
	}
	call, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stopFollowing := context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return // The call's own timer ends it, so that its error is DeadlineExceeded too.
		}
		if !h.endedByShutdown(ctx) {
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

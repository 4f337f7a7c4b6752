package hold

import (
	"context"
	"errors"

	"github.com/rcoord/rcoord/internal/errs"
)

// SuccessorContext returns the ctx for a hold that replaces h, which has just been released.
//
// Usually that is ctx. But callers often pass h's own ctx, which the release has cancelled. The result
// then has the values and the deadline of ctx, and ends with the ctx that h was taken with. stop frees
// the deadline's timer.
func (h *Hold) SuccessorContext(ctx context.Context) (successor context.Context, stop func()) {
	stop = func() {}
	if !errors.Is(context.Cause(ctx), errs.ErrNotHeld) {
		return ctx, stop
	}
	successor = h.callerCtx
	if deadline, ok := ctx.Deadline(); ok {
		successor, stop = context.WithDeadline(successor, deadline)
	}
	if carriedBy(ctx) == nil {
		successor = WithoutHolds(successor) // The caller has hidden the holds, and they stay hidden.
	}
	return &withValuesOf{Context: successor, values: context.WithoutCancel(ctx)}, stop
}

// withValuesOf is a ctx that prefers the values of another ctx to its own.
type withValuesOf struct {
	context.Context
	values context.Context
}

// Value never returns the holds of the other ctx. A ctx must not carry a hold unless it ends when
// that hold is lost.
func (c *withValuesOf) Value(key any) any {
	value := c.values.Value(key)
	if value == nil || key == (contextKey{}) {
		return c.Context.Value(key)
	}
	return value
}

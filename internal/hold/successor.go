package hold

import (
	"context"
	"errors"

	"github.com/rcoord/rcoord/internal/errs"
)

// Reading reports whether the hold is a read.
func (h *Hold) Reading() bool { return h.reading }

// SuccessorContext returns the ctx for a hold that takes the place of h, which has just been retired. That is
// ctx, unless ctx has ended with h. Then it has ctx's values and deadline, and otherwise is the ctx
// that h was taken with. stop frees the deadline's timer.
func (h *Hold) SuccessorContext(ctx context.Context) (sequel context.Context, stop func()) {
	if !errors.Is(context.Cause(ctx), errs.ErrNotHeld) {
		return ctx, func() {}
	}
	sequel, stop = h.from, func() {}
	if deadline, ok := ctx.Deadline(); ok {
		sequel, stop = context.WithDeadline(sequel, deadline)
	}
	if carried(ctx) == nil {
		sequel = Detach(sequel)
	}
	return &graft{Context: sequel, values: context.WithoutCancel(ctx)}, stop
}

// graft is a ctx with another's values.
type graft struct {
	context.Context
	values context.Context
}

// Value hides the holds that values carries: a ctx must not carry one whose loss it would not end with.
func (g *graft) Value(key any) any {
	if value := g.values.Value(key); value != nil && key != (contextKey{}) {
		return value
	}
	return g.Context.Value(key)
}

package handle

import (
	"cmp"
	"context"

	"github.com/rcoord/rcoord/internal/errs"
	"github.com/rcoord/rcoord/internal/store"
)

// Ready returns why a call with ctx cannot start. It does not check whether ctx has ended.
func (s *Spec) Ready(ctx context.Context) error {
	if s.Err != nil {
		return s.Err
	}
	return s.Client.Ready(ctx)
}

// Call runs fn if the Spec is ready, and names the call in any error.
func Call[T any](ctx context.Context, s *Spec, call string, fn func() (T, error)) (T, error) {
	if err := s.Ready(ctx); err != nil {
		var none T
		return none, errs.About(call, s.Name, err)
	}
	result, err := fn()
	return result, errs.About(call, s.Name, err)
}

// Cleanup is like Call, for a call that gives something back, reports or invalidates. Such a call is
// often made after something has gone wrong. So it works as Unlock does: with a ctx that has ended, and
// on a client that is closed. fn gets a ctx that never ends, and must mark its requests as cleanup.
func Cleanup[T any](ctx context.Context, s *Spec, call string, fn func(context.Context) (T, error)) (T, error) {
	var none T
	if err := cmp.Or(s.Err, s.Client.Valid()); err != nil {
		return none, errs.About(call, s.Name, err)
	}
	if ctx == nil {
		return none, errs.About(call, s.Name, errs.Invalid("ctx is nil"))
	}
	result, err := fn(context.WithoutCancel(ctx))
	return result, errs.About(call, s.Name, err)
}

// Number sends a request whose reply is a number.
func (s *Spec) Number(ctx context.Context, r store.Request) (int64, error) {
	reply, err := s.Client.Do(ctx, r)
	return reply.Number(), err
}

// OrBackground returns ctx, or context.Background() if ctx is nil.
func OrBackground(ctx context.Context) context.Context {
	if ctx == nil {
		return context.Background()
	}
	return ctx
}

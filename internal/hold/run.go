package hold

import (
	"context"
	"errors"

	"github.com/rcoord/rcoord/internal/errs"
)

// ErrNoFunction is the refusal of a Do without a function.
var ErrNoFunction = errs.Invalid("fn is nil")

// Run calls fn under a hold and then releases it, also if fn panics.
func Run(held context.Context, release func(context.Context) error, fn func(context.Context) error) (err error) {
	defer func() {
		if failure := release(held); failure != nil {
			err = errors.Join(err, failure)
		}
	}()
	return fn(held)
}

// OrBackground returns ctx, unless that is nil.
func OrBackground(ctx context.Context) context.Context {
	if ctx == nil {
		return context.Background()
	}
	return ctx
}

// Over returns the Done of a hold that never was.
func Over() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}

package handle

import (
	"context"
	"errors"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/errs"
)

// ErrNoFunction is the error of a Do whose function is nil.
var ErrNoFunction = errs.Invalid("fn is nil")

// DoAndRelease calls fn under a hold and then releases the hold, also if fn panics.
func DoAndRelease(held context.Context, release func(context.Context) error, fn func(context.Context) error) (err error) {
	defer func() {
		releaseErr := release(held)
		if releaseErr != nil {
			err = errors.Join(err, releaseErr)
		}
	}()
	return HideAcquireError(fn(held))
}

// HideAcquireError returns err as the error of a call whose function has been called. An AcquireError
// tells the caller that the function was not called. But the function can return one of its own, from
// another lock, and that must not be mistaken for ours.
func HideAcquireError(err error) error {
	if _, misleading := errors.AsType[*rcoord.AcquireError](err); misleading {
		return notAcquireError{err}
	}
	return err
}

// notAcquireError matches whatever its error matches, except AcquireError.
type notAcquireError struct{ error }

func (e notAcquireError) Is(target error) bool { return errors.Is(e.error, target) }

func (e notAcquireError) As(target any) bool {
	if _, hidden := target.(**rcoord.AcquireError); hidden {
		return false
	}
	return errors.As(e.error, target)
}

package errs

import (
	"context"
	"errors"
)

// Ended returns an error that matches both ctx's error and its cause, or nil while ctx is live.
// It matches no sentinel: a cause such as a sibling's failure says nothing about this call.
func Ended(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	cause := context.Cause(ctx)
	if _, ours := errors.AsType[*sentinelError](cause); ours {
		cause = causeError{cause}
	}
	if errors.Is(cause, err) {
		return cause
	}
	return Both(err, cause)
}

// causeError matches what its error does, except the sentinels.
type causeError struct{ error }

func (c causeError) Is(target error) bool {
	_, ours := target.(*sentinelError) //nolint:errorlint // Only the target itself counts, and not what it wraps.
	return !ours && errors.Is(c.error, target)
}

func (c causeError) As(target any) bool { return errors.As(c.error, target) }

// Unanswered is the error of a call whose ctx ended before Redis replied. A deadline that
// passes counts as an outage; a cancellation says nothing about Redis.
func Unanswered(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return Both(ErrSilent, Ended(ctx))
	}
	return Ended(ctx)
}

// Package errs holds the sentinel errors, below every package that returns them.
// Package rcoord documents them.
package errs

import (
	"context"
	"errors"
	"fmt"
)

// The sentinels that package rcoord exports.
var (
	ErrNotAcquired    = errors.New("not acquired")
	ErrUnavailable    = errors.New("redis unavailable")
	ErrLost           = errors.New("hold lost")
	ErrNotHeld        = errors.New("not held")
	ErrUnknownOutcome = errors.New("outcome unknown")
	ErrInvalid        = errors.New("invalid argument")
	ErrClosed         = errors.New("client closed")
)

// Invalid returns an ErrInvalid. The message should name the argument.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// Both returns an error that matches both a and b and, unlike errors.Join's, is one line.
// Either may be nil.
func Both(a, b error) error {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	}
	return fmt.Errorf("%w: %w", a, b)
}

// Ended returns an error that matches both ctx's error and its cause, or nil while ctx is live.
func Ended(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	cause := context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return Both(err, cause)
}

// Unanswered is the error of a call whose ctx ended before Redis replied. A deadline that
// passes counts as an outage; a cancellation says nothing about Redis.
func Unanswered(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w: no answer in time: %w", ErrUnavailable, Ended(ctx))
	}
	return Ended(ctx)
}

// About says which call on which name failed. It returns nil for nil.
func About(call, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("rcoord: %s %q: %w", call, name, err)
}

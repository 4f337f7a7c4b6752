package ronce

import (
	"time"

	"github.com/rcoord/rcoord/internal/errs"
)

// Option configures a Group. A bad value makes every call on it fail with [ErrInvalid].
type Option func(*config) error

// WithCodec replaces encoding/json's Marshal and Unmarshal with functions of the same form. marshal
// is given a T, and unmarshal a *T and bytes that it may keep. The Group then leaves it to them to
// say whether a type or a stored result fits.
func WithCodec(marshal func(any) ([]byte, error), unmarshal func([]byte, any) error) Option {
	return func(c *config) error {
		if marshal == nil || unmarshal == nil {
			return errs.Invalid("WithCodec: a function is nil")
		}
		c.marshal = marshal
		c.unmarshal = unmarshal
		return nil
	}
}

// WithWatchdogTTL sets the lease of a run, in place of the Client's. It is how long the others wait
// for a runner that has died.
func WithWatchdogTTL(d time.Duration) Option {
	return func(c *config) error { return c.spec.SetWatchdogTTL(d) }
}

// WithMaxHold limits a run to d, so that a function that hangs does not keep its key for ever.
// After d the function's ctx ends with cause [ErrLost], and its lease is no longer renewed. Another
// caller runs when the function has returned an error, or at the latest when the lease ends.
// A result that the function returns before then is still kept.
func WithMaxHold(d time.Duration) Option {
	return func(c *config) error { return c.spec.SetMaxHold(d) }
}

// WithWait limits the wait for another caller's run, in place of the Client's limit. It does not
// limit the caller's own run.
func WithWait(d time.Duration) Option {
	return func(c *config) error { return c.spec.SetWait(d) }
}

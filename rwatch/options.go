package rwatch

import (
	"time"

	"github.com/rcoord/rcoord/internal/errs"
)

// Option configures a transaction. A bad value makes [Do] fail with [ErrInvalid].
type Option func(*config) error

type config struct {
	maxAttempts  int
	backoffBase  time.Duration
	backoffLimit time.Duration
}

func defaults() config {
	return config{maxAttempts: 100, backoffBase: 2 * time.Millisecond, backoffLimit: 20 * time.Millisecond}
}

// WithMaxAttempts sets how many attempts, the first included, may end in a conflict before [Do]
// returns [ErrConflict]. It is 100 unless set.
func WithMaxAttempts(n int) Option {
	return func(c *config) error {
		if n < 1 {
			return errs.Invalid("WithMaxAttempts is %d; it must be at least 1", n)
		}
		c.maxAttempts = n
		return nil
	}
}

// WithBackoff sets the pause after a conflict: a random time up to base, and up to twice as much
// after each further one, but never above limit. They are 2 ms and 20 ms unless set.
func WithBackoff(base, limit time.Duration) Option {
	return func(c *config) error {
		if base < 0 || limit < base {
			return errs.Invalid("WithBackoff is %s to %s; base must be from 0 to limit", base, limit)
		}
		c.backoffBase = base
		c.backoffLimit = limit
		return nil
	}
}

package primitives

import (
	"context"
	"time"

	"github.com/rcoord/rcoord"
)

// openLimiter lets in two callers an hour.
func openLimiter(newLimiter NewLimiter) opener {
	return func(c *rcoord.Client, name string, _ []Option) Gate {
		limiter := newLimiter(c, name, 2, time.Hour)
		return gateWithoutHold(func(ctx context.Context) error { return limiter.Wait(ctx, 1) })
	}
}

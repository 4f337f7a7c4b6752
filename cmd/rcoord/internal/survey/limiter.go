package survey

import (
	"context"

	"github.com/rcoord/rcoord/internal/client"
	"github.com/rcoord/rcoord/internal/store"
)

// describeLimiter adds what a rate limiter has in use in each of its periods.
func describeLimiter(ctx context.Context, c *client.Client, limiter store.Object, e *Entry) error {
	reply, err := c.Do(ctx, limiter.ReadUsage())
	if err != nil {
		return err
	}
	e.Periods, err = reply.Usage()
	if err != nil {
		return err
	}
	fullest := -1.0
	for _, period := range e.Periods {
		e.Waiters += period.Waiters
		share := float64(period.Used) / float64(period.Limit)
		if share > fullest {
			fullest = share
			e.Value = period.Used
			e.Limit = period.Limit
		}
	}
	return nil
}

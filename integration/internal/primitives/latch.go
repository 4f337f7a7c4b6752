package primitives

import (
	"context"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rcountdown"
)

func openLatch(c *rcoord.Client, name string, _ []Option) Gate {
	latch := rcountdown.New(c, name)
	g := gateWithoutHold(latch.Wait)
	g.CachedOpen = func(ctx context.Context) (bool, error) {
		count, err := latch.CachedCount(ctx)
		return count == 0, err
	}
	return g
}

func setLatch(ctx context.Context, c *rcoord.Client, name string) (Reopen, error) {
	latch := rcountdown.New(c, name)
	_, err := latch.TrySetCount(ctx, 1)
	return latch.CountDown, err
}

func fillLatch(ctx context.Context, c *rcoord.Client, name string) error {
	_, err := rcountdown.New(c, name).TrySetCount(ctx, stampLike)
	return err
}

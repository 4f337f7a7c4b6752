package primitives

import (
	"context"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rsemaphore"
)

// A caller asks for two permits of three, so that holders exclude each other by weight.
const (
	permits = 3
	weight  = 2
)

// stampLike is a number that a timestamp lock could take for a hold that expired long ago.
const stampLike = 1_000_000_000_000

func acquireWith(acquire func(context.Context, int64) (context.Context, *rsemaphore.Permit, error)) func(context.Context) (Hold, error) {
	return func(ctx context.Context) (Hold, error) {
		held, permit, err := acquire(ctx, weight)
		return holdOf(held, permit, permit.Release), err
	}
}

func openSemaphore(c *rcoord.Client, name string, opts []Option) Gate {
	s := rsemaphore.New(c, name, permits, semaphoreOptions(opts)...)
	return Gate{
		Lock:    acquireWith(s.Acquire),
		TryLock: acquireWith(s.TryAcquire),
		Do:      func(ctx context.Context, work Work) error { return s.Do(ctx, weight, work) },
		TryDo:   func(ctx context.Context, work Work) error { return s.TryDo(ctx, weight, work) },
		CachedOpen: func(ctx context.Context) (bool, error) {
			available, err := s.CachedAvailable(ctx)
			return available >= weight, err
		},
	}
}

func takeOnePermit(ctx context.Context, c *rcoord.Client, name string) error {
	_, _, err := rsemaphore.New(c, name, permits).Acquire(ctx, 1)
	return err
}

func openCounter(c *rcoord.Client, name string, opts []Option) Gate {
	stock := rsemaphore.NewCounter(c, name, semaphoreOptions(opts)...)
	return Gate{
		Lock: func(ctx context.Context) (Hold, error) { return Hold{}, stock.Acquire(ctx, 1) },
		Do: func(ctx context.Context, work Work) error {
			err := stock.Acquire(ctx, 1)
			if err != nil {
				return err
			}
			err = work(ctx)
			if err != nil {
				return err
			}
			return stock.Release(ctx, 1)
		},
		CachedOpen: func(ctx context.Context) (bool, error) {
			available, err := stock.CachedAvailable(ctx)
			return available > 0, err
		},
	}
}

// drainCounter leaves a Counter that is sold out. A full server would refuse a Release on one that was never set.
func drainCounter(ctx context.Context, c *rcoord.Client, name string) (Reopen, error) {
	stock := rsemaphore.NewCounter(c, name)
	_, err := stock.TrySet(ctx, 1)
	if err != nil {
		return nil, err
	}
	_, err = stock.Drain(ctx)
	return func(ctx context.Context) error { return stock.Release(ctx, 1) }, err
}

func fillCounter(ctx context.Context, c *rcoord.Client, name string) error {
	stock := rsemaphore.NewCounter(c, name)
	err := stock.Add(ctx, stampLike+1)
	if err != nil {
		return err
	}
	return stock.Acquire(ctx, 1)
}

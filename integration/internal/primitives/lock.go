package primitives

import (
	"context"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
)

type locker interface {
	Lock(ctx context.Context) (context.Context, *rlock.Hold, error)
	TryLock(ctx context.Context) (context.Context, *rlock.Hold, error)
	Do(ctx context.Context, fn func(context.Context) error) error
	TryDo(ctx context.Context, fn func(context.Context) error) error
}

func lockWith(lock func(context.Context) (context.Context, *rlock.Hold, error)) func(context.Context) (Hold, error) {
	return func(ctx context.Context) (Hold, error) {
		held, h, err := lock(ctx)
		return holdOf(held, h, h.Unlock), err
	}
}

func lockGate(l locker, calls LockCalls) Gate {
	return Gate{Lock: lockWith(l.Lock), TryLock: lockWith(l.TryLock), Do: l.Do, TryDo: l.TryDo, LockCalls: calls}
}

func newTimestamp(c *rcoord.Client, name string, opts ...rlock.Option) *rlock.Mutex {
	return rlock.NewSetNX(c, name, append(opts, rlock.WithTimestampValue())...)
}

func openMutex(newMutex NewMutex) opener {
	return func(c *rcoord.Client, name string, opts []Option) Gate {
		m := newMutex(c, name, lockOptions(opts)...)
		g := lockGate(m, m)
		g.CachedOpen = func(ctx context.Context) (bool, error) {
			locked, err := m.CachedLocked(ctx)
			return !locked, err
		}
		return g
	}
}

func openWriter(c *rcoord.Client, name string, opts []Option) Gate {
	rw := rlock.NewRW(c, name, lockOptions(opts)...)
	return lockGate(rw, rw)
}

func openReader(c *rcoord.Client, name string, opts []Option) Gate {
	rw := rlock.NewRW(c, name, lockOptions(opts)...)
	return Gate{Lock: lockWith(rw.RLock), TryLock: lockWith(rw.TryRLock), Do: rw.RDo, TryDo: rw.TryRDo, LockCalls: rw}
}

func secondMember(name string) string { return name + "+" }

// openAll passes the members in the wrong order, which All must correct.
func openAll(c *rcoord.Client, name string, opts []Option) Gate {
	first := rlock.New(c, name, lockOptions(opts)...)
	second := rlock.New(c, secondMember(name), lockOptions(opts)...)
	return lockGate(rlock.All(second, first), first)
}

func openLeader(c *rcoord.Client, name string, opts []Option) Gate {
	return Gate{Do: rleader.New(c, name, lockOptions(opts)...).Run}
}

// lead returns when the caller is elected. It then leads in the background until ctx ends.
func lead(ctx context.Context, c *rcoord.Client, name string) error {
	outcome := make(chan error, 2)
	go func() {
		outcome <- rleader.New(c, name).Run(ctx, func(context.Context) error {
			outcome <- nil
			<-ctx.Done()
			return nil
		})
	}()
	return <-outcome
}

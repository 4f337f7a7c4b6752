package realredis_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/rlock"
)

func TestMinHoldRunsAJobOncePerPeriod(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, f *fixture, mutex primitives.NewMutex) {
		name := f.Name("cron")
		a, b := mutex(f.client(), name, rlock.WithMinHold(time.Hour)), mutex(f.client(), name)
		held, h := take(f.ctx, t, a.TryLock)
		require.NoError(t, h.Unlock(f.ctx))
		require.Error(t, held.Err())
		requireBusy(t, a.TryDo(f.ctx, nothing))
		requireBusy(t, b.TryDo(f.ctx, nothing))
		f.requireTTL(name, time.Hour)
		require.True(t, must(b.ForceUnlock(f.ctx))(t))
		require.NoError(t, b.TryDo(f.ctx, nothing))
	})
}

func TestMinHoldSpacesOutWaiters(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const period = 300 * time.Millisecond
	m := rlock.New(f.client(), f.Name("m"), rlock.WithMinHold(period))
	began := time.Now()
	var callers []<-chan error
	for range 3 {
		callers = append(callers, harness.Go(func() error { return m.Do(f.ctx, nothing) }))
	}
	for _, caller := range callers {
		require.NoError(t, harness.Await(t, "Do returns", caller))
	}
	require.GreaterOrEqual(t, time.Since(began), 2*period)
}

func TestMinHoldThatIsOverFreesTheLockAtUnlock(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	require.NoError(t, rlock.New(f.client(), f.Name("m"), rlock.WithMinHold(tick)).Do(f.ctx, func(context.Context) error {
		time.Sleep(tick + 10*time.Millisecond)
		return nil
	}))
	require.Empty(t, f.Keys())
}

func holdForMinimum(child *harness.Child) error {
	return holdUntilKilled(child, func(ctx context.Context, c *rcoord.Client) error {
		return refusal(rlock.New(c, child.Args[0], rlock.WithMinHold(time.Hour)).Lock(ctx))
	})
}

func TestMinHoldOutlastsAHolderThatWaitedRenewedAndDied(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("m")
	_, h := take(f.ctx, t, rlock.New(f.client(), name).Lock)
	worker := f.Worker("min-hold", name)
	f.awaitTickets(name, "lock", 1)
	require.NoError(t, h.Unlock(f.ctx))
	worker.Expect("held")
	time.Sleep(short / 2)
	worker.Kill()
	f.requireTTL(name, time.Hour)
}

func TestMinHoldOutlastsAFixedLease(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("m")
	held, h := take(f.ctx, t, rlock.New(f.client(), name, rlock.WithMinHold(time.Hour), rlock.WithFixedTTL(short)).Lock)
	requireLost(held, t)
	require.ErrorIs(t, h.Unlock(f.ctx), rlock.ErrLost)
	f.requireTTL(name, time.Hour)
}

func TestMinHoldIsNotCutShort(t *testing.T) {
	t.Parallel()
	for how, shorten := range map[string]func(*rlock.Hold, context.Context, time.Duration) error{
		"Extend":   (*rlock.Hold).Extend,
		"Transfer": func(h *rlock.Hold, ctx context.Context, d time.Duration) error { return errOf(h.Transfer(ctx, d)) },
	} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			_, h := take(f.ctx, t, rlock.New(f.client(), f.Name("m"), rlock.WithMinHold(time.Hour), rlock.WithFixedTTL(time.Minute)).Lock)
			require.NoError(t, shorten(h, f.ctx, 2*time.Minute))
			f.requireTTL(f.Name("m"), time.Hour)
		})
	}
}

func TestMinHoldAppliesToWritesButNotReads(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	rw := rlock.NewRW(f.client(), f.Name("rw"), rlock.WithMinHold(time.Hour))
	require.NoError(t, rw.RDo(f.ctx, nothing))
	require.NoError(t, rw.TryDo(f.ctx, nothing))
	requireBusy(t, rw.TryRDo(f.ctx, nothing))
}

package toolkit_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
)

func TestMinHoldRunsAJobOncePerPeriod(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, l *lab, mutex newMutex) {
		name := l.Name("cron")
		a, b := mutex(l.Client(), name, rlock.WithMinHold(time.Hour)), mutex(l.Client(), name)
		held, h := take(l.ctx, t, a.TryLock)
		require.NoError(t, h.Unlock(l.ctx))
		require.Error(t, held.Err())
		requireBusy(t, a.TryDo(l.ctx, nothing))
		requireBusy(t, b.TryDo(l.ctx, nothing))
		l.requireTTL(name, time.Hour)
		require.True(t, must(b.ForceUnlock(l.ctx))(t))
		require.NoError(t, b.TryDo(l.ctx, nothing))
	})
}

func TestMinHoldSpacesOutWaiters(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	const period = 300 * time.Millisecond
	m := rlock.New(l.Client(), l.Name("m"), rlock.WithMinHold(period))
	began := time.Now()
	var callers []<-chan error
	for range 3 {
		callers = append(callers, harness.Go(func() error { return m.Do(l.ctx, nothing) }))
	}
	for _, caller := range callers {
		require.NoError(t, harness.Await(t, "Do returns", caller))
	}
	require.GreaterOrEqual(t, time.Since(began), 2*period)
}

func TestMinHoldThatIsOverFreesTheLockAtUnlock(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	require.NoError(t, rlock.New(l.Client(), l.Name("m"), rlock.WithMinHold(moment)).Do(l.ctx, func(context.Context) error {
		time.Sleep(moment + 10*time.Millisecond)
		return nil
	}))
	require.Empty(t, l.Keys())
}

func holdForMinimum(child *harness.Child) error {
	return holdUntilKilled(child, func(ctx context.Context, c *rcoord.Client) error {
		return refusal(rlock.New(c, child.Args[0], rlock.WithMinHold(time.Hour)).Lock(ctx))
	})
}

func TestMinHoldOutlastsAHolderThatWaitedRenewedAndDied(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("m")
	_, h := take(l.ctx, t, rlock.New(l.Client(), name).Lock)
	worker := l.Worker("min-hold", name)
	l.awaitTickets(name, "lock", 1)
	require.NoError(t, h.Unlock(l.ctx))
	worker.Expect("held")
	time.Sleep(shortLease / 2)
	worker.Kill()
	l.requireTTL(name, time.Hour)
}

func TestMinHoldOutlastsAFixedLease(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("m")
	held, h := take(l.ctx, t, rlock.New(l.Client(), name, rlock.WithMinHold(time.Hour), rlock.WithFixedTTL(shortLease)).Lock)
	requireLost(held, t)
	require.ErrorIs(t, h.Unlock(l.ctx), rlock.ErrLost)
	l.requireTTL(name, time.Hour)
}

func TestMinHoldIsNotCutShort(t *testing.T) {
	t.Parallel()
	for how, shorten := range map[string]func(*rlock.Hold, context.Context, time.Duration) error{
		"Extend":   (*rlock.Hold).Extend,
		"Transfer": func(h *rlock.Hold, ctx context.Context, d time.Duration) error { return errOf(h.Transfer(ctx, d)) },
	} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			_, h := take(l.ctx, t, rlock.New(l.Client(), l.Name("m"), rlock.WithMinHold(time.Hour), rlock.WithFixedTTL(time.Minute)).Lock)
			require.NoError(t, shorten(h, l.ctx, 2*time.Minute))
			l.requireTTL(l.Name("m"), time.Hour)
		})
	}
}

func TestMinHoldAppliesToWritesButNotReads(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	rw := rlock.NewRW(l.Client(), l.Name("rw"), rlock.WithMinHold(time.Hour))
	require.NoError(t, rw.RDo(l.ctx, nothing))
	require.NoError(t, rw.TryDo(l.ctx, nothing))
	requireBusy(t, rw.TryRDo(l.ctx, nothing))
}

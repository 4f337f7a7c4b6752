package realredis_test

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

func TestExtendLengthensAFixedLease(t *testing.T) {
	t.Parallel()
	each(t, withHandle, func(t *testing.T, f *fixture) {
		a := f.client()
		h := f.lock(f.gate(a, fixed(short)))
		require.NoError(t, h.Extend(f.ctx, long))
		require.Greater(t, f.ttl(), long/2)
		harness.Never(t, short+moment, "the hold ends with its first lease", h.Done())
		f.requireBusy(a)
		f.unlock(h)
		requireOnly(t, h.Extend(f.ctx, long), rcoord.ErrNotHeld)
		require.False(t, f.taken())
	})
}

func TestExtendShortensAFixedLease(t *testing.T) {
	t.Parallel()
	each(t, withHandle, func(t *testing.T, f *fixture) {
		h := f.lock(f.gate(f.client(), fixed(long)))
		pending := f.queue(f.rival(f.client()))
		require.NoError(t, h.Extend(f.ctx, short))
		next := f.inWithin(short+slack, pending)
		requireOnly(t, h.Err(), rcoord.ErrLost)
		f.unlock(next.hold)
	})
}

func TestUnansweredExtendCountsAsTheShorterLease(t *testing.T) {
	t.Parallel()
	each(t, withHandle, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		h := f.lock(f.gate(a, fixed(long)))
		link.Always(proxy.DropPush)
		held := link.Always(proxy.HoldReply, f.scripts())
		extending := harness.Go(func() error { return h.Extend(f.ctx, brief) })
		harness.Await(t, "Redis has shortened the lease", held.Hit())
		f.awaitLoss(h)
		held.Release()
		require.Error(t, harness.Await(t, "Extend returns", extending))
	})
}

func TestExtendIsRefused(t *testing.T) {
	t.Parallel()
	each(t, withHandle, func(t *testing.T, f *fixture) {
		a := f.client()
		h := f.lock(f.gate(a))
		requireOnly(t, h.Extend(f.ctx, time.Hour), rcoord.ErrInvalid)
		f.unlock(h)

		h = f.lock(f.gate(a, fixed(long)))
		for _, d := range []time.Duration{-time.Second, 0, time.Microsecond, math.MaxInt64} {
			requireOnly(t, h.Extend(f.ctx, d), rcoord.ErrInvalid)
		}
		requireLive(t, h)
		require.InDelta(t, long, f.ttl(), float64(long/2))
		f.unlock(h)
	})
}

func TestSecondExtendHeedsItsContext(t *testing.T) {
	t.Parallel()
	each(t, withHandle, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		h := f.lock(f.gate(a, fixed(long)))
		kept := link.Always(proxy.HoldReply, f.scripts())
		first := harness.Go(func() error { return h.Extend(f.ctx, time.Hour) })
		harness.Await(t, "the first has run", kept.Hit())

		ctx := timeout(t, moment)
		err := harness.AwaitWithin(t, moment+slack, "the second returns", harness.Go(func() error { return h.Extend(ctx, time.Hour) }))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		kept.Release()
		require.NoError(t, harness.Await(t, "the first returns", first))
		f.unlock(h)
	})
}

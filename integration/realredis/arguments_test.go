package realredis_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
	"github.com/rcoord/rcoord/rwatch"
)

func TestBadArgumentsAreNamedWithoutAskingRedis(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, link := f.proxied()
	ctx, name := f.ctx, f.Name("x")
	var noCtx context.Context
	idle := func(context.Context, *rwatch.Tx) error { return nil }
	client := func(option rcoord.Option) error { return errOf(rcoord.New(c.Redis(), option)) }
	lock := func(option rlock.Option) error { return rlock.New(c, name, option).Do(ctx, nothing) }
	transact := func(option rwatch.Option) error { return errOf(rwatch.Do(ctx, c, []string{name}, idle, option)) }
	for mention, failures := range map[string][]error{
		"rdb": {errOf(rcoord.New(nil))},
		"url": {errOf(rcoord.Dial("localhost")), errOf(rcoord.Dial("http://localhost")), errOf(rcoord.Dial(""))},
		"client": {
			rlock.New(nil, name).Do(ctx, nothing), rlock.New(new(rcoord.Client), name).Do(ctx, nothing), rlock.NewRW(nil, name).RDo(ctx, nothing),
			primitives.Timestamp.NewMutex(nil, name).Do(ctx, nothing), rsemaphore.New(nil, name, 1).Do(ctx, 1, nothing), rsemaphore.NewCounter(nil, name).Acquire(ctx, 1),
			rcountdown.New(nil, name).Wait(ctx), errOf(pubsub.New(nil, name).Subscribe(ctx)), errOf(rwatch.Do(ctx, nil, []string{name}, idle)),
			rleader.New(nil, name).Run(ctx, nothing), (*rcoord.Client)(nil).Close(),
		},
		"ctx": {
			refusal(rlock.New(c, name).Lock(noCtx)), rlock.All(rlock.New(c, name)).Do(noCtx, nothing), errOf(rlock.New(c, name).Fence(noCtx)),
			rsemaphore.New(c, name, 1).Do(noCtx, 1, nothing), rsemaphore.NewCounter(c, name).Add(noCtx, 1), rcountdown.New(c, name).Wait(noCtx),
			errOf(pubsub.New(c, name).Publish(noCtx, "")), errOf(rwatch.Do(noCtx, c, []string{name}, idle)), rleader.New(c, name).Run(noCtx, nothing),
		},
		"is empty": {
			rlock.New(c, "").Do(ctx, nothing), rsemaphore.New(c, "", 1).Do(ctx, 1, nothing), rcountdown.New(c, "").Wait(ctx),
			errOf(pubsub.New(c, "").Subscribe(ctx)), errOf(rwatch.Do(ctx, c, nil, idle)), errOf(rwatch.Do(ctx, c, []string{""}, idle)),
			rcountdown.New(c, name).Done(ctx, ""), refusal(rlock.New(c, name).Resume(ctx, "")),
		},
		"rcoord's own keys": {rlock.New(c, name+":rcoord:{1}:lock-queue").Do(ctx, nothing)},
		"fn is nil": {
			rlock.New(c, name).Do(ctx, nil), rlock.NewRW(c, name).RDo(ctx, nil), rsemaphore.New(c, name, 1).Do(ctx, 1, nil),
			errOf(rwatch.Do(ctx, c, []string{name}, nil)), rleader.New(c, name).Run(ctx, nil), client(rcoord.WithObserver(nil)),
		},
		"mutex":    {rlock.All().Do(ctx, nothing), rlock.All(nil).Do(ctx, nothing), rlock.All(rlock.New(c, "a"), rlock.New(f.client(), "b")).Do(ctx, nothing)},
		"option 0": {client(nil), lock(nil), transact(nil)},
		"limit is": {rsemaphore.New(c, name, 0).Do(ctx, 1, nothing), rsemaphore.New(c, name, math.MaxInt64).Do(ctx, 1, nothing)},
		"n is": {
			rsemaphore.New(c, name, 1).Do(ctx, 0, nothing), rsemaphore.New(c, name, 1).SetLimit(ctx, 0), rsemaphore.NewCounter(c, name).Acquire(ctx, -1),
			rsemaphore.NewCounter(c, name).Release(ctx, -1), rsemaphore.NewCounter(c, name).Add(ctx, math.MinInt64), errOf(rcountdown.New(c, name).TrySetCount(ctx, 0)),
		},
		"WithWait":           {client(rcoord.WithWait(-1)), lock(rlock.WithWait(-1))},
		"WithWatchdogTTL":    {client(rcoord.WithWatchdogTTL(0)), lock(rlock.WithWatchdogTTL(99 * time.Millisecond))},
		"WithFixedTTL":       {lock(rlock.WithFixedTTL(0)), rsemaphore.NewCounter(c, name, rsemaphore.WithFixedTTL(time.Second)).Acquire(ctx, 1)},
		"WithMinHold":        {lock(rlock.WithMinHold(-1))},
		"WithFenceTTL":       {lock(rlock.WithFenceTTL(0))},
		"WithTimestampValue": {lock(rlock.WithTimestampValue())},
		"WithTTL":            {rcountdown.New(c, name, rcountdown.WithTTL(0)).Wait(ctx)},
		"WithBuffer":         {errOf(pubsub.New(c, name, pubsub.WithBuffer(0)).Subscribe(ctx))},
		"WithMaxAttempts":    {transact(rwatch.WithMaxAttempts(0))},
		"WithBackoff":        {transact(rwatch.WithBackoff(2, 1))},
		"WithReplicaAck":     {client(rcoord.WithReplicaAck(0, time.Second)), client(rcoord.WithReplicaAck(1, 0))},
		"WithLabel":          {client(rcoord.WithLabel(strings.Repeat("x", 257)))},
		"WithLogger":         {client(rcoord.WithLogger(nil))},
		"key prefix":         {client(rcoord.WithKeyPrefix("a{"))},
	} {
		for i, err := range failures {
			require.ErrorIs(t, err, rcoord.ErrInvalid, "%s %d", mention, i)
			require.ErrorContains(t, err, mention, i)
		}
	}
	require.Empty(t, link.Commands(proxy.Not(proxy.Housekeeping())))
}

func TestZeroValuesAreRefused(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	for i, err := range []error{
		new(rlock.Mutex).Do(ctx, nothing), new(rlock.RWMutex).RDo(ctx, nothing), new(rlock.Multi).Do(ctx, nothing),
		errOf(new(rlock.RWMutex).Status(ctx)), new(rsemaphore.Semaphore).Do(ctx, 1, nothing), errOf(new(rsemaphore.Semaphore).Available(ctx)),
		new(rsemaphore.Counter).Add(ctx, 1), new(rcountdown.Latch).Wait(ctx), errOf(new(pubsub.Topic).Subscribe(ctx)),
		new(rleader.Election).Run(ctx, nothing), errOf(new(rleader.Election).Leader(ctx)), errOf(new(pubsub.Typed[int]).Publish(ctx, 1)),
	} {
		require.ErrorIs(t, err, rcoord.ErrInvalid, i)
	}
}

func TestExtremeDurations(t *testing.T) {
	t.Parallel()
	const decade = 10 * 365 * 24 * time.Hour
	each(t, leased, func(t *testing.T, f *fixture) {
		a, b := f.client(), f.client()
		leases := map[string]func(time.Duration) option{"WithWatchdogTTL": watchdog}
		if f.p.Is(primitives.Handle) {
			leases["WithFixedTTL"] = fixed
		}
		for _, d := range []time.Duration{math.MinInt64, -time.Second, 0, time.Microsecond, 99 * time.Millisecond, math.MaxInt64} {
			for argument, lease := range leases {
				_, err := f.gate(a, lease(d)).Lock(f.ctx)
				requireOnly(t, err, rcoord.ErrInvalid)
				require.ErrorContains(t, err, argument)
			}
		}
		_, err := f.gate(a, wait(-1)).Lock(f.ctx)
		requireOnly(t, err, rcoord.ErrInvalid)
		require.Empty(t, f.Keys())

		for _, newLease := range leases {
			lease := newLease(decade)
			h := f.lock(f.gate(a, lease, wait(time.Nanosecond)))
			require.Greater(t, f.ttl(), decade-time.Minute)
			for _, d := range []time.Duration{0, time.Nanosecond, 500 * time.Microsecond} {
				_, err := f.rival(b, wait(d)).Lock(f.ctx)
				requireOnly(t, err, rcoord.ErrNotAcquired)
			}
			harness.Within(t, harness.Promptly, "b's tickets have gone", func() bool { return f.tickets() == 0 })
			pending := f.queue(f.rival(b, lease, wait(math.MaxInt64)))
			requireLive(t, h)
			f.unlock(h)
			f.unlock(f.in(pending).hold)
		}
	})
}

package realredis_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

func TestJobOfThreeLeasesKeepsItsHold(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		caller, cancel := context.WithCancel(f.ctx)
		defer cancel()
		h := f.in(start(caller, f.gate(f.client(), watchdog(short)))).hold
		pending := f.queue(f.rival(f.client()))
		harness.Never(t, short, "the held ctx ends", h.ctx.Done())

		cancel() // The job may go on running, so the hold must too.
		requireOnly(t, h.ctx.Err(), context.Canceled)
		harness.Never(t, 2*short, "b is in", pending)
		require.NoError(t, h.Err())
		require.LessOrEqual(t, f.ttl(), short+time.Millisecond)
		f.unlock(h)
		f.unlock(f.in(pending).hold)
	})
}

func TestFailedRenewalIsRetried(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a, link := f.proxied(rcoord.WithWatchdogTTL(short))
		dropped := link.Once(proxy.DropRequest, f.scripts(), proxy.Script("renew"))
		h := f.lock(f.gate(a))
		harness.Never(t, 3*short, "the hold is lost", h.Done())
		require.Equal(t, 1, dropped.Hits())
		f.requireBusy(f.client())
		f.unlock(h)
	})
}

func TestScriptFlushDuringAHold(t *testing.T) {
	t.Parallel()
	f := fixtureOn(t, harness.Private(t, harness.Spec{}))
	a, b := f.client(), f.client()
	var releases []func()
	for _, p := range leased {
		one := f.on(p, p.name)
		h := one.lock(one.gate(a, watchdog(short)))
		pending := one.queue(one.rival(b))
		releases = append(releases, func() {
			requireLive(t, h)
			require.NoError(t, f.OnAll("SCRIPT", "FLUSH"))
			one.unlock(h)
			one.unlock(one.in(pending).hold)
		})
	}
	require.NoError(t, f.OnAll("SCRIPT", "FLUSH"))
	time.Sleep(short + moment)
	for _, release := range releases {
		release()
	}
}

func TestHandedOverHoldGetsItsFullLease(t *testing.T) {
	t.Parallel()
	for name, lease := range map[string]option{"watchdog": watchdog(long), "fixed": fixed(long)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			each(t, leased, func(t *testing.T, f *fixture) {
				reopen := f.shut(f.client())
				pending := f.queue(f.gate(f.client(), lease))
				reopen()
				h := f.in(pending).hold
				harness.Within(t, claimTTL, "the TTL is raised", func() bool { return f.ttl() > long/2 })
				f.unlock(h)
			})
		})
	}
}

func TestLeaseNoLongerThanTheRoundTripIsAnOutage(t *testing.T) {
	t.Parallel()
	const lease = 100 * time.Millisecond
	each(t, leased, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		f.warm(a)
		link.SetLatency(lease * 6 / 10)
		for name, acquire := range map[string]func(context.Context) (hold, error){
			"TryLock":      f.gate(a, watchdog(lease)).tryLock,
			"WithWait":     f.gate(a, watchdog(lease), wait(time.Second)).lock,
			"Lock":         f.gate(a, watchdog(lease)).lock,
			"WithFixedTTL": f.gate(a, fixed(lease)).lock,
		} {
			got := harness.AwaitWithin(t, harness.Patience/2, name+" gives up", start(f.ctx, gate{lock: acquire}))
			requireOnly(t, got.err, rcoord.ErrUnavailable)
			f.awaitFree()
		}
	})
}

func TestRenewalThatIsAnsweredWithAnUnknownErrorIsRetried(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		failed := link.Once(proxy.FailReply, f.scripts(), proxy.Script("renew"))
		h := f.lock(f.gate(a, watchdog(short)))
		harness.Never(t, 2*short, "the hold is lost", h.Done())
		require.Equal(t, 1, failed.Hits())
		f.unlock(h)
	})
}

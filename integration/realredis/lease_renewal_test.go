package realredis_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

func TestJobOfThreeLeasesKeepsItsHold(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		caller, cancel := context.WithCancel(f.ctx)
		defer cancel()
		h := f.in(start(caller, f.gate(f.client(), watchdog(short)))).hold
		pending := f.queue(f.rival(f.client()))
		harness.Never(t, short, "the held ctx ends", h.Ctx.Done())

		cancel() // The job may go on running, so the hold must too.
		if !f.p.Is(primitives.Detached) {
			requireOnly(t, h.Ctx.Err(), context.Canceled)
		}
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
		h := f.lock(f.gate(a))
		// The rule comes after the acquire, which can use the same script to confirm its grant.
		dropped := link.Once(proxy.DropRequest, f.scripts(), proxy.Script("renew"))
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
		one := f.on(p, p.Name)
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
	for name, tc := range map[string]struct {
		lease option
		rows  primitives.Table
	}{"watchdog": {watchdog(long), leased}, "fixed": {fixed(long), withHandle}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			each(t, tc.rows, func(t *testing.T, f *fixture) {
				reopen := f.shut(f.client())
				pending := f.queue(f.gate(f.client(), tc.lease))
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
		acquires := map[string]func(context.Context) (hold, error){
			"TryLock":  f.gate(a, watchdog(lease)).TryLock,
			"WithWait": f.gate(a, watchdog(lease), wait(time.Second)).Lock,
			"Lock":     f.gate(a, watchdog(lease)).Lock,
		}
		if f.p.Is(primitives.Handle) {
			acquires["WithFixedTTL"] = f.gate(a, fixed(lease)).Lock
		}
		for name, acquire := range acquires {
			got := harness.AwaitWithin(t, harness.Patience/2, name+" gives up", start(f.ctx, gate{Lock: acquire}))
			requireOnly(t, got.err, rcoord.ErrUnavailable)
			f.awaitFree()
		}
	})
}

func TestRenewalThatIsAnsweredWithAnUnknownErrorIsRetried(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		h := f.lock(f.gate(a, watchdog(short)))
		// The rule comes after the acquire, which can use the same script to confirm its grant.
		failed := link.Once(proxy.FailReply, f.scripts(), proxy.Script("renew"))
		harness.Never(t, 2*short, "the hold is lost", h.Done())
		require.Equal(t, 1, failed.Hits())
		f.unlock(h)
	})
}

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

// fences returns a function that fails the test unless a hold's fence is the highest so far.
func (f *fixture) fences() func(gate, hold) {
	var last int64
	return func(g gate, h hold) {
		f.t.Helper()
		if f.p.Is(primitives.Fenced) {
			token, err := g.Fence(h.Ctx)
			require.NoError(f.t, err)
			require.Greater(f.t, token, last)
			last = token
		}
	}
}

func TestGrantDelayedBeyondItsTTL(t *testing.T) {
	t.Parallel()
	each(t, leased.With(primitives.Queued), func(t *testing.T, f *fixture) {
		b, link := f.proxied()
		first, late, next := f.rival(f.client()), f.gate(b, watchdog(short)), f.rival(f.client())
		rises := f.fences()
		h := f.lock(first)
		rises(first, h)
		pending := start(f.ctx, late)
		f.awaitParked(link)

		link.BlackHole()
		f.unlock(h)
		h = f.inWithin(short+slack, start(f.ctx, next)).hold
		rises(next, h)
		link.Heal()
		harness.Never(t, heartbeat, "b believes its grant", pending)

		f.unlock(h)
		h = f.in(pending).hold
		rises(late, h)
		f.unlock(h)
	})
}

func TestAcquireReplyDelayedBeyondItsTTL(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		b, link := f.proxied()
		c := f.client()
		delayed := link.Once(proxy.HoldReply, f.scripts())
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		pending := start(ctx, f.gate(b, watchdog(brief)))
		harness.Await(t, "b's grant is on its way", delayed.Hit())
		h := f.lock(f.rival(c))

		delayed.Release()
		time.Sleep(2 * moment)
		cancel()
		got := harness.Await(t, "b's Lock returns", pending)
		require.Error(t, got.err, "b believes its grant")
		f.unlock(h)
		f.awaitFree()
	})
}

// staleCalls are what a holder may try after its hold has gone to another.
func (f *fixture) staleCalls(c *rcoord.Client) map[string]func(gate, hold) error {
	calls := map[string]func(gate, hold) error{
		"Unlock": func(_ gate, h hold) error { return h.Unlock(f.ctx) },
		"Extend": func(_ gate, h hold) error { return h.Extend(f.ctx, time.Hour) },
	}
	if f.p.Is(primitives.Fenced) {
		calls["Fence"] = func(g gate, h hold) error {
			_, err := g.Fence(h.Ctx)
			return err
		}
		calls["Exec"] = func(g gate, h hold) error {
			_, err := g.Exec(h.Ctx, incr(c, f.beside()))
			return err
		}
	}
	return calls
}

// requireUntouched fails the test unless a successor with a long lease is as it was, and unlocks it.
func (f *fixture) requireUntouched(successor hold) {
	f.t.Helper()
	require.Zero(f.t, f.Int("EXISTS", f.beside()), "the stale holder has written")
	require.LessOrEqual(f.t, f.ttl(), long+time.Millisecond)
	require.Greater(f.t, f.ttl(), long/2)
	requireLive(f.t, successor)
	f.unlock(successor)
}

func TestHolderWhoseFixedLeaseHasLapsed(t *testing.T) {
	t.Parallel()
	each(t, withHandle, func(t *testing.T, f *fixture) {
		a := f.client()
		g := f.gate(a, fixed(brief))
		stale := f.lock(g)
		successor := f.lock(f.rival(f.client(), fixed(long)))
		f.awaitLoss(stale)

		calls := f.staleCalls(a)
		for _, name := range []string{"Extend", "Fence", "Exec", "Unlock"} {
			if call, ok := calls[name]; ok {
				require.ErrorIs(t, call(g, stale), rcoord.ErrLost, name)
			}
		}
		f.requireUntouched(successor)
	})
}

// Here it is Redis that has to refuse: the holder's own clock says that all is well.
func TestHolderThatHasNotHeardOfItsLoss(t *testing.T) {
	t.Parallel()
	each(t, withHandle, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		link.Always(proxy.DropPush)
		g, rival := f.gate(a, fixed(long)), f.rival(f.client())
		for name, call := range f.staleCalls(a) {
			stale := f.lock(g)
			f.remove()
			successor := f.lock(rival)
			require.ErrorIs(t, call(g, stale), rcoord.ErrLost, name)
			require.True(t, isClosed(stale.Ctx.Done()), name)
			f.requireUntouched(successor)
		}
	})
}

func TestRequestThatArrivesAfterTheTakeover(t *testing.T) {
	t.Parallel()
	for _, script := range []string{"release", "renew"} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			each(t, leased, func(t *testing.T, f *fixture) {
				a, link := f.proxied()
				f.warm(a)
				stale := f.lock(f.gate(a, watchdog(short)))
				late := link.Always(proxy.HoldRequest, f.scripts(), proxy.Script(script))
				if script == "release" {
					harness.Go(func() error { return stale.Unlock(f.ctx) })
				}
				harness.Await(t, "the request is on its way", late.Hit())
				f.remove()
				successor := f.lock(f.rival(f.client()))

				late.Release()
				harness.Await(t, "the request runs", late.Answered())
				harness.Await(t, "the stale hold ends", stale.Done())
				f.requireUntouched(successor)
			})
		})
	}
}

func TestSilentLinkEndsTheHeldContextFirst(t *testing.T) {
	each(t, leased, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		rival := f.rival(f.client())
		h := f.lock(f.gate(a, watchdog(time.Second)))
		// The channel, unlike Err, does not read the clock: only the timer can have closed it.
		ended := h.Ctx.Done()
		link.BlackHole()
		require.NoError(t, rival.Do(timeout(t, harness.Promptly), func(context.Context) error {
			require.True(t, isClosed(ended), "b is in, and a's ctx is live")
			return nil
		}))
		f.awaitLoss(h)

		link.Heal()
		requireOnly(t, h.Unlock(f.ctx), rcoord.ErrLost)
		f.awaitFree()
	})
}

func TestLeaseCountsFromWhenTheRequestWasSent(t *testing.T) {
	t.Parallel()
	each(t, withHandle, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		rival := f.rival(f.client())
		slow := link.Once(proxy.HoldReply, f.scripts())
		pending := start(f.ctx, f.gate(a, fixed(claimTTL)))
		harness.Await(t, "a's grant is on its way", slow.Hit())
		time.Sleep(claimTTL / 4)
		slow.Release()
		h := f.in(pending).hold

		link.BlackHole()
		successor := f.inWithin(claimTTL+slack, start(f.ctx, rival))
		requireOnly(t, h.Err(), rcoord.ErrLost)
		f.unlock(successor.hold)
	})
}

// watched takes a hold that no renewal will ever check, and returns once its client tracks the key.
func (f *fixture) watched(c *rcoord.Client, link *proxy.Proxy) hold {
	f.t.Helper()
	if !f.Tracking() {
		f.t.Skip("SKIPPED: this flavour has no invalidations")
	}
	h := f.lock(f.gate(c, fixed(time.Hour)))
	harness.Eventually(f.t, "the key is tracked", func() bool {
		return link.Count(proxy.Touching(f.name), proxy.Not(proxy.Script())) > 0
	})
	harness.Never(f.t, moment, "the hold is lost", h.Done())
	return h
}

func TestFixedHoldHearsOfItsRemovalThoughItsLooksFail(t *testing.T) {
	t.Parallel()
	each(t, withHandle, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		h := f.watched(a, link)
		dropped := link.Always(proxy.DropRequest, f.scripts())
		f.remove()
		harness.Await(t, "the holder looks", dropped.Hit())
		harness.Never(t, harness.Promptly, "the hold is lost without an answer", h.Done()) // Longer than any one call tries.
		dropped.Release()
		f.awaitLoss(h)
	})
}

func TestFixedHoldHearsOfARestartThatLostIt(t *testing.T) {
	t.Parallel()
	f := fixtureOn(t, harness.Private(t, harness.Spec{}))
	a, link := f.proxied()
	var holds []hold
	for _, p := range withHandle {
		holds = append(holds, f.on(p, "{s}"+p.Name).watched(a, link))
	}
	// The server answers a moment before its scripts do.
	dropped := link.Always(proxy.DropRequest, proxy.Script())
	require.NoError(t, f.Restart(f.Name("{s}")))
	harness.AwaitWithin(t, harness.Patience, "the holder looks", dropped.Hit())
	time.Sleep(moment)
	dropped.Release()
	for _, h := range holds {
		f.awaitLoss(h)
	}
}

// Package virtualtime asserts how soon.
func TestLongHoldHearsThatItsKeyWasRemoved(t *testing.T) {
	t.Parallel()
	each(t, leased.Without(primitives.Variant), func(t *testing.T, f *fixture) {
		if !f.Tracking() {
			h := f.lock(f.gate(f.client(rcoord.WithWatchdogTTL(short))))
			f.remove()
			requireLost(h.Ctx, t) // At its next renewal.
			return
		}
		// A lease so long that no renewal will be what notices the loss.
		h := f.lock(f.gate(f.client(rcoord.WithWatchdogTTL(time.Hour))))
		harness.Never(t, time.Second, "the hold ends", h.Ctx.Done())
		f.remove()
		requireLost(h.Ctx, t)
	})
}

package suite

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

// fences returns a function that fails the test unless a hold's fence is the highest so far.
func (s *scene) fences() func(gate, hold) {
	var last int64
	return func(g gate, h hold) {
		s.t.Helper()
		if slices.Contains(guarded, s.p) {
			token, err := g.Fence(h.ctx)
			require.NoError(s.t, err)
			require.Greater(s.t, token, last)
			last = token
		}
	}
}

func TestGrantDelayedBeyondItsTTL(t *testing.T) {
	t.Parallel()
	each(t, leased.but(setNX), func(t *testing.T, s *scene) {
		b, link := s.proxied()
		first, late, next := s.rival(s.client()), s.gate(b, watchdog(short)), s.rival(s.client())
		rises := s.fences()
		h := s.lock(first)
		rises(first, h)
		pending := start(s.ctx, late)
		s.awaitParked(link)

		link.BlackHole()
		s.unlock(h)
		h = s.inWithin(short+slack, start(s.ctx, next)).hold
		rises(next, h)
		link.Heal()
		harness.Never(t, heartbeat, "b believes its grant", pending)

		s.unlock(h)
		h = s.in(pending).hold
		rises(late, h)
		s.unlock(h)
	})
}

func TestAcquireReplyDelayedBeyondItsTTL(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		b, link := s.proxied()
		c := s.client()
		delayed := link.Once(proxy.HoldReply, s.scripts())
		ctx, cancel := context.WithCancel(s.ctx)
		defer cancel()
		pending := start(ctx, s.gate(b, watchdog(brief)))
		harness.Await(t, "b's grant is on its way", delayed.Hit())
		h := s.lock(s.rival(c))

		delayed.Release()
		time.Sleep(2 * moment)
		cancel()
		got := harness.Await(t, "b's Lock returns", pending)
		require.Error(t, got.err, "b believes its grant")
		s.unlock(h)
		s.awaitFree()
	})
}

// staleCalls are what a holder may try after its hold has gone to another.
func (s *scene) staleCalls(c *rcoord.Client) map[string]func(gate, hold) error {
	calls := map[string]func(gate, hold) error{
		"Unlock": func(_ gate, h hold) error { return h.unlock(s.ctx) },
		"Extend": func(_ gate, h hold) error { return h.Extend(s.ctx, time.Hour) },
	}
	if slices.Contains(guarded, s.p) {
		calls["Fence"] = func(g gate, h hold) error {
			_, err := g.Fence(h.ctx)
			return err
		}
		calls["Exec"] = func(g gate, h hold) error {
			_, err := g.Exec(h.ctx, incr(c, s.beside()))
			return err
		}
	}
	return calls
}

// requireUntouched fails the test unless a successor with a long lease is as it was, and unlocks it.
func (s *scene) requireUntouched(successor hold) {
	s.t.Helper()
	require.Zero(s.t, s.Int("EXISTS", s.beside()), "the stale holder has written")
	require.LessOrEqual(s.t, s.ttl(), long+time.Millisecond)
	require.Greater(s.t, s.ttl(), long/2)
	requireLive(s.t, successor)
	s.unlock(successor)
}

func TestHolderWhoseFixedLeaseHasLapsed(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a := s.client()
		g := s.gate(a, fixed(brief))
		stale := s.lock(g)
		successor := s.lock(s.rival(s.client(), fixed(long)))
		s.awaitLoss(stale)

		calls := s.staleCalls(a)
		for _, name := range []string{"Extend", "Fence", "Exec", "Unlock"} {
			if call, ok := calls[name]; ok {
				require.ErrorIs(t, call(g, stale), rcoord.ErrLost, name)
			}
		}
		s.requireUntouched(successor)
	})
}

// Here it is Redis that has to refuse: the holder's own clock says that all is well.
func TestHolderThatHasNotHeardOfItsLoss(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		link.Always(proxy.DropPush)
		g, rival := s.gate(a, fixed(long)), s.rival(s.client())
		for name, call := range s.staleCalls(a) {
			stale := s.lock(g)
			s.remove()
			successor := s.lock(rival)
			require.ErrorIs(t, call(g, stale), rcoord.ErrLost, name)
			require.True(t, isClosed(stale.ctx.Done()), name)
			s.requireUntouched(successor)
		}
	})
}

func TestRequestThatArrivesAfterTheTakeover(t *testing.T) {
	t.Parallel()
	for _, script := range []string{"release", "renew"} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			each(t, leased, func(t *testing.T, s *scene) {
				a, link := s.proxied()
				s.warm(a)
				stale := s.lock(s.gate(a, watchdog(short)))
				late := link.Always(proxy.HoldRequest, s.scripts(), proxy.Script(script))
				if script == "release" {
					harness.Go(func() error { return stale.unlock(s.ctx) })
				}
				harness.Await(t, "the request is on its way", late.Hit())
				s.remove()
				successor := s.lock(s.rival(s.client()))

				late.Release()
				harness.Await(t, "the request runs", late.Answered())
				harness.Await(t, "the stale hold ends", stale.Done())
				s.requireUntouched(successor)
			})
		})
	}
}

func TestSilentLinkEndsTheHeldContextFirst(t *testing.T) {
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		rival := s.rival(s.client())
		h := s.lock(s.gate(a, watchdog(time.Second)))
		// The channel, unlike Err, does not read the clock: only the timer can have closed it.
		ended := h.ctx.Done()
		link.BlackHole()
		require.NoError(t, rival.do(timeout(t, harness.Promptly), func(context.Context) error {
			require.True(t, isClosed(ended), "b is in, and a's ctx is live")
			return nil
		}))
		s.awaitLoss(h)

		link.Heal()
		requireOnly(t, h.unlock(s.ctx), rcoord.ErrLost)
		s.awaitFree()
	})
}

func TestLeaseCountsFromWhenTheRequestWasSent(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		rival := s.rival(s.client())
		slow := link.Once(proxy.HoldReply, s.scripts())
		pending := start(s.ctx, s.gate(a, fixed(claimTTL)))
		harness.Await(t, "a's grant is on its way", slow.Hit())
		time.Sleep(claimTTL / 4)
		slow.Release()
		h := s.in(pending).hold

		link.BlackHole()
		successor := s.inWithin(claimTTL+slack, start(s.ctx, rival))
		requireOnly(t, h.Err(), rcoord.ErrLost)
		s.unlock(successor.hold)
	})
}

package suite

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
)

func (s *scene) status(c *rcoord.Client) rlock.Status {
	s.t.Helper()
	status, err := s.gate(c).Status(s.ctx)
	require.NoError(s.t, err)
	return status
}

func (s *scene) force(c *rcoord.Client) bool {
	s.t.Helper()
	forced, err := s.gate(c).ForceUnlock(s.ctx)
	require.NoError(s.t, err)
	return forced
}

func TestStatusDescribesTheHolderAndTheQueue(t *testing.T) {
	t.Parallel()
	each(t, locks.but(multi), func(t *testing.T, s *scene) {
		a, b := s.client(rcoord.WithLabel("web:1")), s.client(rcoord.WithLabel("web:2"))
		require.Zero(t, s.status(b))
		require.Empty(t, s.Keys(), "looking writes nothing")

		h := s.lock(s.gate(a))
		waits := []<-chan error{}
		for range 2 {
			waits = append(waits, harness.Go(func() error { return s.rival(b).do(s.ctx, nothing) }))
		}
		s.awaitWaiters(s.p.ticketsFor(2))
		got := s.status(b)
		require.NotEmpty(t, got.Holder)
		require.InDelta(t, long*3/4, got.TTL, float64(long/4))
		want := rlock.Status{Locked: true, Label: "web:1", Waiters: s.tickets(), Holder: got.Holder, TTL: got.TTL}
		if s.p == reader {
			want.Readers = 1
		}
		require.Equal(t, want, got)

		s.unlock(h)
		for _, pending := range waits {
			s.passed(pending)
		}
		require.Zero(t, s.status(b))
		h = s.lock(s.gate(a))
		require.NotEqual(t, got.Holder, s.status(b).Holder, "each acquisition is a new owner")
		s.unlock(h)
	})
}

func TestStatusLeavesOutDeadWaiters(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), fair)
	a := s.client()
	b, link := s.proxied()
	s.shut(a)
	s.queue(s.gate(b))
	require.Equal(t, 1, s.status(a).Waiters)
	link.Cut()
	harness.Within(t, claimTTL+slack, "the waiter no longer counts", func() bool { return s.status(a).Waiters == 0 })
}

func TestForceUnlockLetsTheNextWaiterIn(t *testing.T) {
	t.Parallel()
	each(t, locks.but(multi), func(t *testing.T, s *scene) {
		operator := s.client()
		require.False(t, s.force(operator))
		old := s.lock(s.gate(s.client(), watchdog(3*claimTTL)))
		pending := s.queue(s.rival(s.client()))
		require.True(t, s.force(operator))

		next := s.in(pending).hold
		s.awaitLoss(old)
		requireOnly(t, old.unlock(s.ctx), rcoord.ErrLost)
		requireLive(t, next)
		s.unlock(next)
	})
}

func TestKeyWithoutATTLBlocksUntilItIsForced(t *testing.T) {
	t.Parallel()
	each(t, locks.but(multi), func(t *testing.T, s *scene) {
		a := s.client()
		s.Do("SET", s.name, "by hand")
		require.Equal(t, rlock.Status{Locked: true, Holder: "by hand", Foreign: true, NoTTL: true}, s.status(a))
		_, err := s.gate(a, wait(time.Millisecond)).lock(s.ctx)
		requireOnly(t, err, rcoord.ErrNotAcquired)
		require.ErrorContains(t, err, "no TTL")

		pending := start(s.ctx, s.gate(a))
		harness.Never(t, moment, "the waiter is in", pending)
		require.True(t, s.force(a))
		s.unlock(s.in(pending).hold)
	})
}

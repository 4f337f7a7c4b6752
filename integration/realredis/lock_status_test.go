package realredis_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/rlock"
)

func (f *fixture) status(c *rcoord.Client) rlock.Status {
	f.t.Helper()
	status, err := f.gate(c).Status(f.ctx)
	require.NoError(f.t, err)
	return status
}

func TestStatusDescribesTheHolderAndTheQueue(t *testing.T) {
	t.Parallel()
	each(t, locks.Without(primitives.SeveralKeys), func(t *testing.T, f *fixture) {
		a, b := f.client(rcoord.WithLabel("web:1")), f.client(rcoord.WithLabel("web:2"))
		require.Zero(t, f.status(b))
		require.Empty(t, f.Keys(), "looking writes nothing")

		h := f.lock(f.gate(a))
		waits := []<-chan error{}
		for range 2 {
			waits = append(waits, harness.Go(func() error { return f.rival(b).Do(f.ctx, nothing) }))
		}
		f.awaitWaiters(f.p.TicketsFor(2))
		got := f.status(b)
		require.NotEmpty(t, got.Holder)
		require.InDelta(t, long*3/4, got.TTL, float64(long/4))
		want := rlock.Status{Locked: true, Label: "web:1", Waiters: f.tickets(), Holder: got.Holder, TTL: got.TTL}
		if f.p.Is(primitives.Shared) {
			want.Readers = 1
		}
		require.Equal(t, want, got)

		f.unlock(h)
		for _, pending := range waits {
			f.passed(pending)
		}
		require.Zero(t, f.status(b))
		h = f.lock(f.gate(a))
		require.NotEqual(t, got.Holder, f.status(b).Holder, "each acquisition is a new owner")
		f.unlock(h)
	})
}

func TestStatusLeavesOutDeadWaiters(t *testing.T) {
	t.Parallel()
	f := newFixture(t).on(primitives.Fair, "x")
	a := f.client()
	b, link := f.proxied()
	f.shut(a)
	f.queue(f.gate(b))
	require.Equal(t, 1, f.status(a).Waiters)
	link.Cut()
	harness.Within(t, claimTTL+slack, "the waiter no longer counts", func() bool { return f.status(a).Waiters == 0 })
}

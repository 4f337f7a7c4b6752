package realredis_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rsemaphore"
)

// demand starts an Acquire, and returns once it has its place in the queue.
func (f *fixture) demand(ctx context.Context, c *rsemaphore.Counter, name string, n int64) <-chan error {
	f.t.Helper()
	ahead := f.ticketsOf(name, "counter")
	pending := harness.Go(func() error { return c.Acquire(ctx, n) })
	f.awaitTickets(name, "counter", ahead+1)
	return pending
}

func TestCounterArithmetic(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Lasting("c")
	a, b := rsemaphore.NewCounter(f.client(), name), rsemaphore.NewCounter(f.client(), name)
	is := func(want int64) {
		t.Helper()
		require.Equal(t, want, must(b.Available(f.ctx))(t))
	}
	is(0)
	requireBusy(t, a.TryAcquire(f.ctx, 1))
	require.Zero(t, must(a.Drain(f.ctx))(t))
	require.True(t, must(a.TrySet(f.ctx, 5))(t), "none of the above gave it a value")
	require.False(t, must(b.TrySet(f.ctx, 9))(t))

	require.NoError(t, a.Acquire(f.ctx, 2))
	requireBusy(t, a.TryAcquire(f.ctx, 4))
	is(3)
	require.NoError(t, b.Release(f.ctx, 10)) // b took nothing.
	require.EqualValues(t, 13, must(a.Drain(f.ctx))(t))
	require.False(t, must(a.TrySet(f.ctx, 9))(t), "sold out is not unset")

	require.NoError(t, a.Add(f.ctx, -4))
	require.NoError(t, a.Add(f.ctx, 0))
	require.Zero(t, must(a.Drain(f.ctx))(t))
	requireBusy(t, a.TryAcquire(f.ctx, 1))
	is(-4)

	cancelled, cancel := context.WithCancel(f.ctx)
	cancel()
	require.ErrorIs(t, a.Add(cancelled, -1), context.Canceled)
	require.NoError(t, a.Release(cancelled, 1))
	is(-3)
}

func TestCounterIsExactAtItsBounds(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c := rsemaphore.NewCounter(f.client(), f.Lasting("c"))
	require.True(t, must(c.TrySet(f.ctx, maxCount))(t))
	requireInvalid(t, c.Release(f.ctx, 1), "2^53-1")
	require.NoError(t, c.Acquire(f.ctx, 1))
	require.EqualValues(t, maxCount-1, must(c.Drain(f.ctx))(t))
	require.NoError(t, c.Add(f.ctx, -maxCount))
	requireInvalid(t, c.Add(f.ctx, -1), "2^53-1")
	require.EqualValues(t, -maxCount, must(c.Available(f.ctx))(t))
}

func TestCounterSellsExactlyItsStock(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Lasting("stock")
	require.True(t, must(rsemaphore.NewCounter(f.client(), name).TrySet(f.ctx, 50))(t))
	var sold atomic.Int64
	var buyers errgroup.Group
	for range 3 {
		c := f.client()
		for range 40 {
			buyers.Go(func() error {
				err := rsemaphore.NewCounter(c, name).TryAcquire(f.ctx, 1)
				if err == nil {
					sold.Add(1)
				} else if errors.Is(err, rsemaphore.ErrNotAcquired) {
					return nil
				}
				return err
			})
		}
	}
	require.NoError(t, buyers.Wait())
	require.EqualValues(t, 50, sold.Load())
	require.Equal(t, "0", f.text("GET", name))
}

func TestCounterKeepsWhatAClosedClientTook(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name, c := f.Lasting("c"), f.client()
	counter := rsemaphore.NewCounter(c, name)
	require.NoError(t, counter.Release(f.ctx, 3))
	require.NoError(t, counter.Acquire(f.ctx, 2))
	waiter := f.demand(f.ctx, counter, name, 2)
	require.NoError(t, c.Close())
	require.ErrorIs(t, harness.Await(t, "the waiter fails", waiter), rsemaphore.ErrClosed)
	require.Equal(t, "1", f.text("GET", name))
}

func TestCounterServesInArrivalOrder(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Lasting("c")
	a, b := rsemaphore.NewCounter(f.client(), name), rsemaphore.NewCounter(f.client(), name)
	big := f.demand(f.ctx, a, name, 3)
	small := f.demand(f.ctx, b, name, 1)
	last := f.demand(f.ctx, a, name, 1)

	require.True(t, must(b.TrySet(f.ctx, 2))(t))
	requireBusy(t, b.TryAcquire(f.ctx, 1))
	harness.Never(t, moment, "the small request overtakes", small)
	require.NoError(t, b.Add(f.ctx, 2))
	require.NoError(t, harness.Await(t, "the first is served", big))
	require.NoError(t, harness.Await(t, "the second is served", small))
	harness.Never(t, moment, "the third is served from nothing", last)
	require.NoError(t, b.Release(f.ctx, 1))
	require.NoError(t, harness.Await(t, "the third is served", last))
	require.Equal(t, "0", f.text("GET", name))
}

func TestCounterWaiterThatGivesUpTakesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name, c := f.Lasting("c"), f.client()
	counter := rsemaphore.NewCounter(c, name)
	require.NoError(t, counter.Release(f.ctx, 2))
	requireBusy(t, rsemaphore.NewCounter(c, name, rsemaphore.WithWait(tick)).Acquire(f.ctx, 3))
	f.awaitTickets(name, "counter", 0)

	ctx, cancel := context.WithCancel(f.ctx)
	head := f.demand(ctx, counter, name, 3)
	behind := f.demand(f.ctx, rsemaphore.NewCounter(f.client(), name), name, 1)
	cancel()
	require.ErrorIs(t, harness.Await(t, "the head gives up", head), context.Canceled)
	require.NoError(t, harness.Await(t, "the next is served", behind))
	require.Equal(t, "1", f.text("GET", name))
}

func TestCounterCallsTakeEffectOnceThoughTheirRepliesAreLost(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Lasting("c")
	c, link := f.proxied()
	counter := rsemaphore.NewCounter(c, name)
	for _, step := range []struct {
		call func()
		want string
	}{
		{func() { require.True(t, must(counter.TrySet(f.ctx, 10))(t)) }, "10"},
		{func() { require.NoError(t, counter.Acquire(f.ctx, 3)) }, "7"},
		{func() { require.NoError(t, counter.TryAcquire(f.ctx, 1)) }, "6"},
		{func() { require.NoError(t, counter.Release(f.ctx, 5)) }, "11"},
		{func() { require.NoError(t, counter.Add(f.ctx, -2)) }, "9"},
		{func() { require.EqualValues(t, 9, must(counter.Drain(f.ctx))(t)) }, "0"},
	} {
		rule := link.Once(proxy.DropReply, proxy.Script(), proxy.Touching(name))
		step.call()
		require.Equal(t, 1, rule.Hits())
		require.Equal(t, step.want, f.text("GET", name))
	}
}

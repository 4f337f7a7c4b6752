package toolkit_test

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
func (l *lab) demand(ctx context.Context, c *rsemaphore.Counter, name string, n int64) <-chan error {
	l.t.Helper()
	ahead := l.tickets(name, "counter")
	pending := harness.Go(func() error { return c.Acquire(ctx, n) })
	l.awaitTickets(name, "counter", ahead+1)
	return pending
}

func TestCounterArithmetic(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Lasting("c")
	a, b := rsemaphore.NewCounter(l.Client(), name), rsemaphore.NewCounter(l.Client(), name)
	is := func(want int64) {
		t.Helper()
		require.Equal(t, want, must(b.Available(l.ctx))(t))
	}
	is(0)
	requireBusy(t, a.TryAcquire(l.ctx, 1))
	require.Zero(t, must(a.Drain(l.ctx))(t))
	require.True(t, must(a.TrySet(l.ctx, 5))(t), "none of the above gave it a value")
	require.False(t, must(b.TrySet(l.ctx, 9))(t))

	require.NoError(t, a.Acquire(l.ctx, 2))
	requireBusy(t, a.TryAcquire(l.ctx, 4))
	is(3)
	require.NoError(t, b.Release(l.ctx, 10)) // b took nothing.
	require.EqualValues(t, 13, must(a.Drain(l.ctx))(t))
	require.False(t, must(a.TrySet(l.ctx, 9))(t), "sold out is not unset")

	require.NoError(t, a.Add(l.ctx, -4))
	require.NoError(t, a.Add(l.ctx, 0))
	require.Zero(t, must(a.Drain(l.ctx))(t))
	requireBusy(t, a.TryAcquire(l.ctx, 1))
	is(-4)

	cancelled, cancel := context.WithCancel(l.ctx)
	cancel()
	require.ErrorIs(t, a.Add(cancelled, -1), context.Canceled)
	require.NoError(t, a.Release(cancelled, 1))
	is(-3)
}

func TestCounterIsExactAtItsBounds(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := rsemaphore.NewCounter(l.Client(), l.Lasting("c"))
	require.True(t, must(c.TrySet(l.ctx, maxCount))(t))
	requireInvalid(t, c.Release(l.ctx, 1), "2^53-1")
	require.NoError(t, c.Acquire(l.ctx, 1))
	require.EqualValues(t, maxCount-1, must(c.Drain(l.ctx))(t))
	require.NoError(t, c.Add(l.ctx, -maxCount))
	requireInvalid(t, c.Add(l.ctx, -1), "2^53-1")
	require.EqualValues(t, -maxCount, must(c.Available(l.ctx))(t))
}

func TestCounterSellsExactlyItsStock(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Lasting("stock")
	require.True(t, must(rsemaphore.NewCounter(l.Client(), name).TrySet(l.ctx, 50))(t))
	var sold atomic.Int64
	var buyers errgroup.Group
	for range 3 {
		c := l.Client()
		for range 40 {
			buyers.Go(func() error {
				err := rsemaphore.NewCounter(c, name).TryAcquire(l.ctx, 1)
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
	require.Equal(t, "0", l.text("GET", name))
}

func TestCounterKeepsWhatAClosedClientTook(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, c := l.Lasting("c"), l.Client()
	counter := rsemaphore.NewCounter(c, name)
	require.NoError(t, counter.Release(l.ctx, 3))
	require.NoError(t, counter.Acquire(l.ctx, 2))
	waiter := l.demand(l.ctx, counter, name, 2)
	require.NoError(t, c.Close())
	require.ErrorIs(t, harness.Await(t, "the waiter fails", waiter), rsemaphore.ErrClosed)
	require.Equal(t, "1", l.text("GET", name))
}

func TestCounterServesInArrivalOrder(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Lasting("c")
	a, b := rsemaphore.NewCounter(l.Client(), name), rsemaphore.NewCounter(l.Client(), name)
	big := l.demand(l.ctx, a, name, 3)
	small := l.demand(l.ctx, b, name, 1)
	last := l.demand(l.ctx, a, name, 1)

	require.True(t, must(b.TrySet(l.ctx, 2))(t))
	requireBusy(t, b.TryAcquire(l.ctx, 1))
	harness.Never(t, moment, "the small request overtakes", small)
	require.NoError(t, b.Add(l.ctx, 2))
	require.NoError(t, harness.Await(t, "the first is served", big))
	require.NoError(t, harness.Await(t, "the second is served", small))
	harness.Never(t, moment, "the third is served from nothing", last)
	require.NoError(t, b.Release(l.ctx, 1))
	require.NoError(t, harness.Await(t, "the third is served", last))
	require.Equal(t, "0", l.text("GET", name))
}

func TestCounterWaiterThatGivesUpTakesNothing(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, c := l.Lasting("c"), l.Client()
	counter := rsemaphore.NewCounter(c, name)
	require.NoError(t, counter.Release(l.ctx, 2))
	requireBusy(t, rsemaphore.NewCounter(c, name, rsemaphore.WithWait(moment)).Acquire(l.ctx, 3))
	l.awaitTickets(name, "counter", 0)

	ctx, cancel := context.WithCancel(l.ctx)
	head := l.demand(ctx, counter, name, 3)
	behind := l.demand(l.ctx, rsemaphore.NewCounter(l.Client(), name), name, 1)
	cancel()
	require.ErrorIs(t, harness.Await(t, "the head gives up", head), context.Canceled)
	require.NoError(t, harness.Await(t, "the next is served", behind))
	require.Equal(t, "1", l.text("GET", name))
}

func TestCounterCallsTakeEffectOnceThoughTheirRepliesAreLost(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Lasting("c")
	c, link := l.Proxied()
	counter := rsemaphore.NewCounter(c, name)
	for _, step := range []struct {
		call func()
		want string
	}{
		{func() { require.True(t, must(counter.TrySet(l.ctx, 10))(t)) }, "10"},
		{func() { require.NoError(t, counter.Acquire(l.ctx, 3)) }, "7"},
		{func() { require.NoError(t, counter.TryAcquire(l.ctx, 1)) }, "6"},
		{func() { require.NoError(t, counter.Release(l.ctx, 5)) }, "11"},
		{func() { require.NoError(t, counter.Add(l.ctx, -2)) }, "9"},
		{func() { require.EqualValues(t, 9, must(counter.Drain(l.ctx))(t)) }, "0"},
	} {
		rule := link.Once(proxy.DropReply, proxy.Script(), proxy.Touching(name))
		step.call()
		require.Equal(t, 1, rule.Hits())
		require.Equal(t, step.want, l.text("GET", name))
	}
}

func TestCounterSaysWhenItCannotKnowTheOutcome(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Lasting("c")
	c, link := l.Proxied()
	rule := link.Once(proxy.HoldReply, proxy.Script(), proxy.Touching(name))
	result := harness.Go(func() error { return rsemaphore.NewCounter(c, name).Release(l.ctx, 5) })
	harness.Await(t, "the request has run", rule.Hit())
	link.Cut()
	require.ErrorIs(t, harness.AwaitWithin(t, harness.Patience, "Release returns", result), rsemaphore.ErrUnknownOutcome)
	require.Equal(t, "5", l.text("GET", name))
}

package toolkit_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rsemaphore"
)

func permits(s *rsemaphore.Semaphore, n int64) acquirer[*rsemaphore.Permit] {
	return func(ctx context.Context) (context.Context, *rsemaphore.Permit, error) { return s.Acquire(ctx, n) }
}

func TestSemaphoreLendsWeightedPermits(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("s")
	a, b := rsemaphore.New(l.Client(), name, 5), rsemaphore.New(l.Client(), name, 5)
	require.EqualValues(t, 5, must(a.Available(l.ctx))(t))

	held, three := take(l.ctx, t, permits(a, 3))
	require.EqualValues(t, 2, must(b.Available(l.ctx))(t))
	ctx, none, err := b.TryAcquire(l.ctx, 3)
	requireBusy(t, err)
	require.Same(t, l.ctx, ctx)
	require.Nil(t, none)
	requireBusy(t, refusal(a.TryAcquire(held, 3))) // It is not reentrant.
	_, two := take(l.ctx, t, permits(b, 2))
	require.NoError(t, three.Err())

	require.NoError(t, three.Release(l.ctx))
	require.Error(t, held.Err())
	harness.Await(t, "Done is closed", three.Done())
	require.ErrorIs(t, three.Err(), rsemaphore.ErrNotHeld)
	require.ErrorIs(t, three.Release(l.ctx), rsemaphore.ErrNotHeld)
	require.EqualValues(t, 3, must(b.Available(l.ctx))(t), "a second Release gives nothing back")

	require.NoError(t, two.Release(l.ctx))
	require.Empty(t, l.Keys())
}

func TestSemaphoreIsNeverOverdrawn(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	const limit = 5
	var used atomic.Int64
	var callers errgroup.Group
	for range 3 {
		s := rsemaphore.New(l.Client(), l.Name("s"), limit)
		for caller := range int64(4) {
			callers.Go(func() (err error) {
				for round := int64(0); round < 10 && err == nil; round++ {
					n := 1 + (caller+round)%limit
					err = s.Do(l.ctx, n, func(context.Context) error {
						assert.LessOrEqual(t, used.Add(n), int64(limit))
						time.Sleep(time.Millisecond)
						used.Add(-n)
						return nil
					})
				}
				return err
			})
		}
	}
	require.NoError(t, callers.Wait())
	require.False(t, l.exists(l.Name("s")))
}

func TestSemaphoreKeepsSmallRequestsBehindABigOne(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("s")
	a, b := rsemaphore.New(l.Client(), name, 4), rsemaphore.New(l.Client(), name, 4)
	_, first := take(l.ctx, t, permits(a, 1))
	big := enqueue(l.ctx, l, name, "semaphore", permits(b, 4))
	requireBusy(t, a.TryDo(l.ctx, 1, nothing))
	small1 := enqueue(l.ctx, l, name, "semaphore", permits(a, 1))
	small2 := enqueue(l.ctx, l, name, "semaphore", permits(b, 3))

	require.NoError(t, first.Release(l.ctx))
	all := admitted(t, big)
	require.Equal(t, 2, l.tickets(name, "semaphore"))
	require.NoError(t, all.Release(l.ctx))
	require.Zero(t, must(a.Available(l.ctx))(t), "one release serves every head that fits")
	admitted(t, small1)
	admitted(t, small2)
}

func TestSemaphoreServesThoseBehindAHeadThatGivesUp(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("s")
	a, b := rsemaphore.New(l.Client(), name, 2), rsemaphore.New(l.Client(), name, 2)
	take(l.ctx, t, permits(a, 1))
	ctx, cancel := context.WithCancel(l.ctx)
	big := enqueue(ctx, l, name, "semaphore", permits(b, 2))
	small := enqueue(l.ctx, l, name, "semaphore", permits(a, 1))
	cancel()
	require.ErrorIs(t, harness.Await(t, "the head gives up", big).err, context.Canceled)
	admitted(t, small)
}

func TestSemaphoreWaitLimits(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, impatient := l.Name("s"), l.Client(rcoord.WithWait(0))
	held, p := take(l.ctx, t, permits(rsemaphore.New(impatient, name, 1, rsemaphore.WithWait(time.Nanosecond)), 1))
	requireBusy(t, rsemaphore.New(impatient, name, 1).Do(l.ctx, 1, nothing))

	began := time.Now()
	requireBusy(t, rsemaphore.New(impatient, name, 1, rsemaphore.WithWait(moment)).Do(l.ctx, 1, nothing))
	require.GreaterOrEqual(t, time.Since(began), moment)
	require.NoError(t, held.Err(), "WithWait does not limit the work")
	l.awaitTickets(name, "semaphore", 0)
	require.NoError(t, p.Release(l.ctx))
	require.False(t, l.exists(name))
}

func TestSemaphoreDoReleasesOnEveryExit(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("s")
	s := rsemaphore.New(l.Client(), name, 2)
	require.Equal(t, errOwn, s.Do(l.ctx, 2, func(context.Context) error { return errOwn }))
	require.PanicsWithValue(t, "boom", func() { _ = s.TryDo(l.ctx, 2, func(context.Context) error { panic("boom") }) })

	ctx, cancel := context.WithCancel(l.ctx)
	require.NoError(t, s.TryDo(ctx, 2, func(held context.Context) error {
		cancel()
		require.Error(t, held.Err())
		require.Zero(t, must(s.Available(l.ctx))(t), "cancelling frees nothing under running code")
		return nil
	}))

	err := s.TryDo(l.ctx, 2, func(context.Context) error {
		l.Do("DEL", name)
		return errOwn
	})
	require.ErrorIs(t, err, errOwn)
	require.ErrorIs(t, err, rsemaphore.ErrLost)
}

func holdPermits(child *harness.Child) error {
	return holdUntilKilled(child, func(ctx context.Context, c *rcoord.Client) error {
		return refusal(rsemaphore.New(c, child.Args[0], 3).Acquire(ctx, 2))
	})
}

func TestSemaphoreRenewsTheLivingAndReclaimsFromTheDead(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("s")
	s := rsemaphore.New(l.Client(), name, 3, rsemaphore.WithWatchdogTTL(shortLease))
	held, living := take(l.ctx, t, permits(s, 1))
	worker := l.Worker("permits", name)
	worker.Expect("held")
	waiter := enqueue(l.ctx, l, name, "semaphore", permits(s, 2))

	worker.Kill()
	admitted(t, waiter)
	harness.Never(t, shortLease/2, "the living holder loses its permit", held.Done())
	require.Zero(t, must(s.Available(l.ctx))(t))
	require.NoError(t, living.Release(l.ctx))
}

func TestSemaphoreFixedTTL(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, c := l.Name("s"), l.Client()
	fixed, renewed := rsemaphore.New(c, name, 2, rsemaphore.WithFixedTTL(10*time.Second)), rsemaphore.New(l.Client(), name, 2)
	held, p := take(l.ctx, t, permits(fixed, 1))
	require.NoError(t, p.Extend(l.ctx, time.Hour))
	l.requireTTL(name, time.Hour)
	_, other := take(l.ctx, t, permits(renewed, 1))
	requireInvalid(t, other.Extend(l.ctx, time.Minute), "WithFixedTTL")

	waiter := enqueue(l.ctx, l, name, "semaphore", permits(renewed, 1))
	require.NoError(t, p.Extend(l.ctx, shortLease))
	admitted(t, waiter)
	require.Error(t, held.Err(), "the loss comes before the next grant")
	requireLost(held, t)
	require.ErrorIs(t, p.Err(), rsemaphore.ErrLost)
	require.ErrorIs(t, p.Extend(l.ctx, time.Minute), rsemaphore.ErrLost)
	require.ErrorIs(t, p.Release(l.ctx), rsemaphore.ErrLost)
	require.Zero(t, must(fixed.Available(l.ctx))(t), "a lost permit is not given back twice")
}

func TestSemaphoreClientsMustAgreeOnTheLimit(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, c := l.Name("s"), l.Client()
	old, changed := rsemaphore.New(c, name, 17), rsemaphore.New(l.Client(), name, 23)
	_, p := take(l.ctx, t, permits(old, 1))
	requireInvalid(t, changed.Do(l.ctx, 1, nothing), "is 23", "but 17", "SetLimit")
	requireInvalid(t, errOf(changed.Available(l.ctx)), "is 23", "but 17")
	requireInvalid(t, rsemaphore.New(c, name, 23).TryDo(l.ctx, 1, nothing), "is 23", "but 17")

	require.NoError(t, p.Release(l.ctx))
	require.NoError(t, changed.Do(l.ctx, 23, nothing), "an idle semaphore has no limit to disagree with")
}

func TestSemaphoreSetLimit(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, c := l.Lasting("s"), l.Client()
	s, admin := rsemaphore.New(c, name, 2), rsemaphore.New(l.Client(), name, 99)
	held, first := take(l.ctx, t, permits(s, 2))
	waiter := enqueue(l.ctx, l, name, "semaphore", permits(s, 2))

	require.NoError(t, admin.SetLimit(l.ctx, 4))
	second := admitted(t, waiter)
	tooBig := enqueue(l.ctx, l, name, "semaphore", permits(s, 3)) // Above its own constructor's limit.
	small := enqueue(l.ctx, l, name, "semaphore", permits(admin, 1))

	require.NoError(t, admin.SetLimit(l.ctx, 1))
	requireInvalid(t, harness.Await(t, "the oversized waiter fails", tooBig).err, "n is 3", "limit of 1")
	require.EqualValues(t, -3, must(s.Available(l.ctx))(t))
	require.NoError(t, held.Err())
	require.NoError(t, first.Release(l.ctx), "no permit was revoked")
	require.Equal(t, 1, l.tickets(name, "semaphore"))
	require.NoError(t, second.Release(l.ctx))
	require.NoError(t, admitted(t, small).Release(l.ctx))

	require.EqualValues(t, 1, must(rsemaphore.New(c, name, 7).Available(l.ctx))(t), "the limit outlasts the holders")
	require.EqualValues(t, -1, l.Int("PTTL", name))
}

func TestSemaphoreRefusesAnImpossibleWeightWithoutWaiting(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	s := rsemaphore.New(l.Client(), l.Name("s"), 3)
	requireInvalid(t, s.Do(l.ctx, 4, nothing), "n is 4", "limit of 3")
	require.Empty(t, l.Keys())
	take(l.ctx, t, permits(s, 3))
	enqueue(l.ctx, l, l.Name("s"), "semaphore", permits(s, 1))
	requireInvalid(t, harness.Await(t, "the refusal", start(l.ctx, permits(s, 4))).err, "n is 4")
}

func TestSemaphoreCountsExactlyUpToItsLargestLimit(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("s")
	s := rsemaphore.New(l.Client(), name, maxCount)
	_, most := take(l.ctx, t, permits(s, maxCount-1))
	require.EqualValues(t, 1, must(s.Available(l.ctx))(t))
	requireBusy(t, s.TryDo(l.ctx, 2, nothing))
	waiter := enqueue(l.ctx, l, name, "semaphore", permits(s, maxCount))
	require.NoError(t, most.Release(l.ctx))
	require.NoError(t, admitted(t, waiter).Release(l.ctx))
	require.False(t, l.exists(name))
}

package realredis_test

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
	f := newFixture(t)
	name := f.Name("s")
	a, b := rsemaphore.New(f.client(), name, 5), rsemaphore.New(f.client(), name, 5)
	require.EqualValues(t, 5, must(a.Available(f.ctx))(t))

	held, three := take(f.ctx, t, permits(a, 3))
	require.EqualValues(t, 2, must(b.Available(f.ctx))(t))
	ctx, none, err := b.TryAcquire(f.ctx, 3)
	requireBusy(t, err)
	require.Same(t, f.ctx, ctx)
	require.Nil(t, none)
	requireBusy(t, refusal(a.TryAcquire(held, 3))) // It is not reentrant.
	_, two := take(f.ctx, t, permits(b, 2))
	require.NoError(t, three.Err())

	require.NoError(t, three.Release(f.ctx))
	require.Error(t, held.Err())
	harness.Await(t, "Done is closed", three.Done())
	require.ErrorIs(t, three.Err(), rsemaphore.ErrNotHeld)
	require.ErrorIs(t, three.Release(f.ctx), rsemaphore.ErrNotHeld)
	require.EqualValues(t, 3, must(b.Available(f.ctx))(t), "a second Release gives nothing back")

	require.NoError(t, two.Release(f.ctx))
	require.Empty(t, f.Keys())
}

func TestSemaphoreIsNeverOverdrawn(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const limit = 5
	var used atomic.Int64
	var callers errgroup.Group
	for range 3 {
		s := rsemaphore.New(f.client(), f.Name("s"), limit)
		for caller := range int64(4) {
			callers.Go(func() (err error) {
				for round := int64(0); round < 10 && err == nil; round++ {
					n := 1 + (caller+round)%limit
					err = s.Do(f.ctx, n, func(context.Context) error {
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
	require.False(t, f.exists(f.Name("s")))
}

func TestSemaphoreKeepsSmallRequestsBehindABigOne(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("s")
	a, b := rsemaphore.New(f.client(), name, 4), rsemaphore.New(f.client(), name, 4)
	_, first := take(f.ctx, t, permits(a, 1))
	big := enqueue(f.ctx, f, name, "semaphore", permits(b, 4))
	requireBusy(t, a.TryDo(f.ctx, 1, nothing))
	small1 := enqueue(f.ctx, f, name, "semaphore", permits(a, 1))
	small2 := enqueue(f.ctx, f, name, "semaphore", permits(b, 3))

	require.NoError(t, first.Release(f.ctx))
	all := admitted(t, big)
	require.Equal(t, 2, f.ticketsOf(name, "semaphore"))
	require.NoError(t, all.Release(f.ctx))
	require.Zero(t, must(a.Available(f.ctx))(t), "one release serves every head that fits")
	admitted(t, small1)
	admitted(t, small2)
}

func TestSemaphoreServesThoseBehindAHeadThatGivesUp(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("s")
	a, b := rsemaphore.New(f.client(), name, 2), rsemaphore.New(f.client(), name, 2)
	take(f.ctx, t, permits(a, 1))
	ctx, cancel := context.WithCancel(f.ctx)
	big := enqueue(ctx, f, name, "semaphore", permits(b, 2))
	small := enqueue(f.ctx, f, name, "semaphore", permits(a, 1))
	cancel()
	require.ErrorIs(t, harness.Await(t, "the head gives up", big).err, context.Canceled)
	admitted(t, small)
}

func TestSemaphoreDoReleasesOnEveryExit(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("s")
	s := rsemaphore.New(f.client(), name, 2)
	require.Equal(t, errWork, s.Do(f.ctx, 2, func(context.Context) error { return errWork }))
	require.PanicsWithValue(t, "boom", func() { _ = s.TryDo(f.ctx, 2, func(context.Context) error { panic("boom") }) })

	ctx, cancel := context.WithCancel(f.ctx)
	require.NoError(t, s.TryDo(ctx, 2, func(held context.Context) error {
		cancel()
		require.Error(t, held.Err())
		require.Zero(t, must(s.Available(f.ctx))(t), "cancelling frees nothing under running code")
		return nil
	}))

	err := s.TryDo(f.ctx, 2, func(context.Context) error {
		f.Do("DEL", name)
		return errWork
	})
	require.ErrorIs(t, err, errWork)
	require.ErrorIs(t, err, rsemaphore.ErrLost)
}

func holdPermits(child *harness.Child) error {
	return holdUntilKilled(child, func(ctx context.Context, c *rcoord.Client) error {
		return refusal(rsemaphore.New(c, child.Args[0], 3).Acquire(ctx, 2))
	})
}

func TestSemaphoreRenewsTheLivingAndReclaimsFromTheDead(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("s")
	s := rsemaphore.New(f.client(), name, 3, rsemaphore.WithWatchdogTTL(short))
	held, living := take(f.ctx, t, permits(s, 1))
	worker := f.Worker("permits", name)
	worker.Expect("held")
	waiter := enqueue(f.ctx, f, name, "semaphore", permits(s, 2))

	worker.Kill()
	admitted(t, waiter)
	harness.Never(t, short/2, "the living holder loses its permit", held.Done())
	require.Zero(t, must(s.Available(f.ctx))(t))
	require.NoError(t, living.Release(f.ctx))
}

func TestSemaphoreFixedTTL(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name, c := f.Name("s"), f.client()
	fixed, renewed := rsemaphore.New(c, name, 2, rsemaphore.WithFixedTTL(10*time.Second)), rsemaphore.New(f.client(), name, 2)
	held, p := take(f.ctx, t, permits(fixed, 1))
	require.NoError(t, p.Extend(f.ctx, time.Hour))
	f.requireTTL(name, time.Hour)
	_, other := take(f.ctx, t, permits(renewed, 1))
	requireInvalid(t, other.Extend(f.ctx, time.Minute), "WithFixedTTL")

	waiter := enqueue(f.ctx, f, name, "semaphore", permits(renewed, 1))
	require.NoError(t, p.Extend(f.ctx, short))
	admitted(t, waiter)
	require.Error(t, held.Err(), "the loss comes before the next grant")
	requireLost(held, t)
	require.ErrorIs(t, p.Err(), rsemaphore.ErrLost)
	require.ErrorIs(t, p.Extend(f.ctx, time.Minute), rsemaphore.ErrLost)
	require.ErrorIs(t, p.Release(f.ctx), rsemaphore.ErrLost)
	require.Zero(t, must(fixed.Available(f.ctx))(t), "a lost permit is not given back twice")
}

func TestSemaphoreClientsMustAgreeOnTheLimit(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name, c := f.Name("s"), f.client()
	old, changed := rsemaphore.New(c, name, 17), rsemaphore.New(f.client(), name, 23)
	_, p := take(f.ctx, t, permits(old, 1))
	requireInvalid(t, changed.Do(f.ctx, 1, nothing), "is 23", "but 17", "SetLimit")
	requireInvalid(t, errOf(changed.Available(f.ctx)), "is 23", "but 17")
	requireInvalid(t, rsemaphore.New(c, name, 23).TryDo(f.ctx, 1, nothing), "is 23", "but 17")

	require.NoError(t, p.Release(f.ctx))
	require.NoError(t, changed.Do(f.ctx, 23, nothing), "an idle semaphore has no limit to disagree with")
}

func TestSemaphoreSetLimit(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name, c := f.Lasting("s"), f.client()
	s, admin := rsemaphore.New(c, name, 2), rsemaphore.New(f.client(), name, 99)
	held, first := take(f.ctx, t, permits(s, 2))
	waiter := enqueue(f.ctx, f, name, "semaphore", permits(s, 2))

	require.NoError(t, admin.SetLimit(f.ctx, 4))
	second := admitted(t, waiter)
	tooBig := enqueue(f.ctx, f, name, "semaphore", permits(s, 3)) // Above its own constructor's limit.
	small := enqueue(f.ctx, f, name, "semaphore", permits(admin, 1))

	require.NoError(t, admin.SetLimit(f.ctx, 1))
	requireInvalid(t, harness.Await(t, "the oversized waiter fails", tooBig).err, "n is 3", "limit of 1")
	require.EqualValues(t, -3, must(s.Available(f.ctx))(t))
	require.NoError(t, held.Err())
	require.NoError(t, first.Release(f.ctx), "no permit was revoked")
	require.Equal(t, 1, f.ticketsOf(name, "semaphore"))
	require.NoError(t, second.Release(f.ctx))
	require.NoError(t, admitted(t, small).Release(f.ctx))

	require.EqualValues(t, 1, must(rsemaphore.New(c, name, 7).Available(f.ctx))(t), "the limit outlasts the holders")
	require.EqualValues(t, -1, f.Int("PTTL", name))
}

func TestSemaphoreRefusesAnImpossibleWeightWithoutWaiting(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	s := rsemaphore.New(f.client(), f.Name("s"), 3)
	requireInvalid(t, s.Do(f.ctx, 4, nothing), "n is 4", "limit of 3")
	require.Empty(t, f.Keys())
	take(f.ctx, t, permits(s, 3))
	enqueue(f.ctx, f, f.Name("s"), "semaphore", permits(s, 1))
	requireInvalid(t, harness.Await(t, "the refusal", startGrant(f.ctx, permits(s, 4))).err, "n is 4")
}

func TestSemaphoreCountsExactlyUpToItsLargestLimit(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("s")
	s := rsemaphore.New(f.client(), name, maxCount)
	_, most := take(f.ctx, t, permits(s, maxCount-1))
	require.EqualValues(t, 1, must(s.Available(f.ctx))(t))
	requireBusy(t, s.TryDo(f.ctx, 2, nothing))
	waiter := enqueue(f.ctx, f, name, "semaphore", permits(s, maxCount))
	require.NoError(t, most.Release(f.ctx))
	require.NoError(t, admitted(t, waiter).Release(f.ctx))
	require.False(t, f.exists(name))
}

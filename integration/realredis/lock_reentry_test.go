package realredis_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/rlock"
)

// reenter takes g with a held ctx, without waiting.
func (f *fixture) reenter(held context.Context, g gate) hold {
	f.t.Helper()
	h, err := g.TryLock(held)
	require.NoError(f.t, err)
	return h
}

func TestRedisIsReleasedAtTheLastUnlockInAnyOrder(t *testing.T) {
	t.Parallel()
	each(t, locks, func(t *testing.T, f *fixture) {
		a := f.client()
		for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
			holds := []hold{f.lock(f.gate(a))}
			for i := range 2 {
				holds = append(holds, f.reenter(holds[i].Ctx, f.gate(a)))
			}
			for _, i := range order {
				require.True(t, f.taken(), "before unlocking %d of %v", i, order)
				require.NoError(t, holds[i].Err())
				f.unlock(holds[i])
				requireOnly(t, holds[i].Unlock(f.ctx), rcoord.ErrNotHeld)
			}
			require.False(t, f.taken(), order)
		}
	})
}

func TestInnerHoldIsRenewedAfterTheOuterIsUnlocked(t *testing.T) {
	t.Parallel()
	each(t, locks, func(t *testing.T, f *fixture) {
		g := f.gate(f.client(), watchdog(short))
		outer := f.lock(g)
		inner := f.reenter(outer.Ctx, g)
		f.unlock(outer)
		harness.Never(t, short+moment, "the inner hold ends", inner.Done())
		require.True(t, f.taken())
		f.unlock(inner)
	})
}

func TestReentryFollowsTheContextThroughAnyValue(t *testing.T) {
	t.Parallel()
	type key struct{}
	each(t, fenced, func(t *testing.T, f *fixture) {
		a := f.client()
		outer := f.lock(f.gate(a))
		derived, cancel := context.WithTimeout(context.WithValue(outer.Ctx, key{}, 1), long)
		defer cancel()
		between := f.reenter(derived, primitives.Lock.Open(a, f.Name("another")))
		for _, p := range locks.Without(primitives.SeveralKeys) {
			inner := f.reenter(between.Ctx, p.Open(a, f.name, fixed(time.Hour)))
			require.Equal(t, 1, inner.Ctx.Value(key{}))
			f.unlock(inner)
		}
		requireLive(t, outer)
		require.LessOrEqual(t, f.ttl(), long, "a re-entry has no lease of its own")
		f.unlock(between)
		f.unlock(outer)
	})
}

func TestOnlyTheHeldContextOfTheSameClientReenters(t *testing.T) {
	t.Parallel()
	each(t, fenced, func(t *testing.T, f *fixture) {
		a := f.client()
		h := f.lock(f.gate(a))
		requireOnly(t, f.gate(a).TryDo(f.ctx, nothing), rcoord.ErrNotAcquired)
		requireOnly(t, f.gate(f.clientOn(a.Redis())).TryDo(h.Ctx, nothing), rcoord.ErrNotAcquired)
		f.unlock(h)
	})
}

func TestHoldAdmitsOneChildUntilItsSubtreeIsReleased(t *testing.T) {
	t.Parallel()
	each(t, fenced, func(t *testing.T, f *fixture) {
		a := f.client()
		g := f.gate(a)
		outer := f.lock(g)
		child := f.reenter(outer.Ctx, g)
		grandchild := f.reenter(child.Ctx, g)
		requireOnly(t, g.TryDo(outer.Ctx, nothing), rcoord.ErrNotAcquired)
		requireOnly(t, f.gate(a, wait(time.Millisecond)).Do(outer.Ctx, nothing), rcoord.ErrNotAcquired)
		hurried, cancel := context.WithTimeout(outer.Ctx, moment)
		defer cancel()
		require.ErrorIs(t, g.Do(hurried, nothing), context.DeadlineExceeded)

		sibling := start(outer.Ctx, g)
		f.unlock(child)
		harness.Never(t, moment, "the sibling is in beside the grandchild", sibling)
		f.unlock(grandchild)
		f.unlock(f.in(sibling).hold)
		f.unlock(outer)
		require.False(t, f.taken())
	})
}

func TestGoroutinesThatShareAHeldContextTakeTurns(t *testing.T) {
	t.Parallel()
	each(t, fenced, func(t *testing.T, f *fixture) {
		g := f.gate(f.client())
		outer := f.lock(g)
		var inside atomic.Int32
		together(t, 10, func(int) error {
			return g.Do(outer.Ctx, func(held context.Context) error {
				defer inside.Add(-1)
				if inside.Add(1) > 1 {
					return errors.New("two are inside")
				}
				time.Sleep(time.Millisecond)
				return g.TryDo(held, nothing)
			})
		})
		f.unlock(outer)
	})
}

func TestLossReachesEveryReentry(t *testing.T) {
	t.Parallel()
	each(t, locks, func(t *testing.T, f *fixture) {
		g := f.gate(f.client(), watchdog(short))
		outer := f.lock(g)
		inner := f.reenter(context.WithoutCancel(outer.Ctx), g)
		var sibling <-chan attempt
		if !f.p.Is(primitives.Shared) {
			sibling = start(context.WithoutCancel(outer.Ctx), g)
		}
		f.remove()
		f.awaitLoss(outer)
		f.awaitLoss(inner)
		if sibling != nil {
			requireOnly(t, harness.Await(t, "the waiting sibling fails", sibling).err, rcoord.ErrLost)
		}

		for _, ctx := range []context.Context{inner.Ctx, context.WithoutCancel(inner.Ctx)} {
			require.ErrorIs(t, g.Do(ctx, nothing), rcoord.ErrLost)
		}
		requireOnly(t, inner.Unlock(f.ctx), rcoord.ErrLost)
		requireOnly(t, outer.Unlock(f.ctx), rcoord.ErrLost)
	})
}

func TestReleasedHoldGrantsNothing(t *testing.T) {
	t.Parallel()
	each(t, locks, func(t *testing.T, f *fixture) {
		a := f.client()
		g := f.gate(a)
		old := f.lock(g)
		f.unlock(old)
		require.ErrorIs(t, g.Do(old.Ctx, nothing), context.Canceled)

		outliving := context.WithoutCancel(old.Ctx)
		reopen := f.shut(a)
		requireOnly(t, g.TryDo(outliving, nothing), rcoord.ErrNotAcquired)
		reopen()
		fresh := f.reenter(outliving, g)
		require.True(t, f.taken())
		f.unlock(fresh)
	})
}

func TestReleasedReentryGrantsNothing(t *testing.T) {
	t.Parallel()
	each(t, fenced, func(t *testing.T, f *fixture) {
		g := f.gate(f.client())
		outer := f.lock(g)
		inner := f.reenter(outer.Ctx, g)
		f.unlock(inner)
		requireLive(t, outer)
		requireOnly(t, g.TryDo(context.WithoutCancel(inner.Ctx), nothing), rcoord.ErrNotAcquired)
		f.unlock(outer)
	})
}

func TestReadsNestFreely(t *testing.T) {
	t.Parallel()
	each(t, locks.With(primitives.Queued).Without(primitives.Mutex|primitives.SeveralKeys), func(_ *testing.T, f *fixture) {
		a := f.client()
		read := primitives.Reader.Open(a, f.name)
		outer := f.lock(f.gate(a))
		pending := f.queue(f.rival(f.client())) // A waiting writer keeps new readers out, but not these.
		first, second := f.reenter(outer.Ctx, read), f.reenter(outer.Ctx, read)
		for _, h := range []hold{f.reenter(first.Ctx, read), first, second, outer} {
			f.unlock(h)
		}
		f.unlock(f.in(pending).hold)
	})
}

func TestWriteRemainsAfterAReadInsideIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t).on(primitives.Writer, "x")
	a := f.client()
	write := f.lock(f.gate(a))
	f.unlock(f.reenter(write.Ctx, primitives.Reader.Open(a, f.name)))
	requireLive(t, write)
	requireOnly(t, primitives.Reader.Open(f.client(), f.name).TryDo(f.ctx, nothing), rcoord.ErrNotAcquired)
	f.unlock(write)
}

func TestWriteInsideAReadIsInvalid(t *testing.T) {
	t.Parallel()
	f := newFixture(t).on(primitives.Reader, "x")
	a := f.client()
	read := f.lock(f.gate(a))
	for _, p := range fenced {
		requireOnly(t, harness.Await(t, p.Name+" is refused", start(read.Ctx, p.Open(a, f.name))).err, rcoord.ErrInvalid)
	}
	requireLive(t, read)
	f.unlock(read)
}

func TestDetachMakesANewContender(t *testing.T) {
	t.Parallel()
	type key struct{}
	each(t, locks, func(t *testing.T, f *fixture) {
		a := f.client()
		h := f.in(start(context.WithValue(f.ctx, key{}, 1), f.gate(a))).hold
		detached := rlock.Detach(h.Ctx)
		require.Equal(t, 1, detached.Value(key{}))
		requireOnly(t, f.rival(a).TryDo(detached, nothing), rcoord.ErrNotAcquired)

		pending := start(context.WithoutCancel(detached), f.rival(a))
		f.awaitWaiters(1)
		f.unlock(h)
		require.True(t, isClosed(detached.Done()), "it still ends with the hold")
		next := f.in(pending).hold
		f.unlock(f.reenter(next.Ctx, f.rival(a)))
		f.unlock(next)
	})
}

func TestRenewalWritesTheHoldCount(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	g := f.gate(f.client(), watchdog(short))
	outer := f.lock(g)
	owner, err := f.Do("HRANDFIELD", f.name).ToString()
	require.NoError(t, err)
	inner := f.reenter(outer.Ctx, g)
	harness.Within(t, harness.Promptly, "the count is 2", func() bool { return f.Int("HGET", f.name, owner) == 2 })
	f.unlock(inner)
	harness.Within(t, harness.Promptly, "the count is 1", func() bool { return f.Int("HGET", f.name, owner) == 1 })
	f.unlock(outer)
}

func TestReentryThatGivesUpLetsThoseBehindItGoOn(t *testing.T) {
	t.Parallel()
	each(t, fenced.With(primitives.Queued).Without(primitives.SeveralKeys), func(t *testing.T, f *fixture) {
		a := f.client()
		write, read := f.gate(a), primitives.Reader.Open(a, f.name)
		outer := f.lock(write)
		line := func(ctx context.Context, g gate) <-chan attempt {
			pending := start(ctx, g)
			harness.Never(t, moment, "a sibling is let in", pending)
			return pending
		}
		ctx, giveUp := context.WithCancel(outer.Ctx)
		defer giveUp()
		inner := f.in(start(outer.Ctx, write))
		first, quitter, last := line(outer.Ctx, read), line(ctx, write), line(outer.Ctx, read)
		f.unlock(inner.hold)
		reading := f.in(first)

		giveUp()
		require.ErrorIs(t, harness.Await(t, "the writer gives up", quitter).err, context.Canceled)
		f.unlock(f.in(last).hold)
		f.unlock(reading.hold)
		f.unlock(outer)
		require.False(t, f.taken())
	})
}

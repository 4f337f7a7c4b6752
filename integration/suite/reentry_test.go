package suite

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
)

// reenter takes g with a held ctx, without waiting.
func (s *scene) reenter(held context.Context, g gate) hold {
	s.t.Helper()
	h, err := g.tryLock(held)
	require.NoError(s.t, err)
	return h
}

func TestRedisIsReleasedAtTheLastUnlockInAnyOrder(t *testing.T) {
	t.Parallel()
	each(t, locks, func(t *testing.T, s *scene) {
		a := s.client()
		for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
			holds := []hold{s.lock(s.gate(a))}
			for i := range 2 {
				holds = append(holds, s.reenter(holds[i].ctx, s.gate(a)))
			}
			for _, i := range order {
				require.True(t, s.taken(), "before unlocking %d of %v", i, order)
				require.NoError(t, holds[i].Err())
				s.unlock(holds[i])
				requireOnly(t, holds[i].unlock(s.ctx), rcoord.ErrNotHeld)
			}
			require.False(t, s.taken(), order)
		}
	})
}

func TestInnerHoldIsRenewedAfterTheOuterIsUnlocked(t *testing.T) {
	t.Parallel()
	each(t, locks, func(t *testing.T, s *scene) {
		g := s.gate(s.client(), watchdog(short))
		outer := s.lock(g)
		inner := s.reenter(outer.ctx, g)
		s.unlock(outer)
		harness.Never(t, short+moment, "the inner hold ends", inner.Done())
		require.True(t, s.taken())
		s.unlock(inner)
	})
}

func TestReentryFollowsTheContextThroughAnyValue(t *testing.T) {
	t.Parallel()
	type key struct{}
	each(t, guarded, func(t *testing.T, s *scene) {
		a := s.client()
		outer := s.lock(s.gate(a))
		derived, cancel := context.WithTimeout(context.WithValue(outer.ctx, key{}, 1), long)
		defer cancel()
		between := s.reenter(derived, mutex.open(a, s.Name("another")))
		for _, p := range locks.but(multi) {
			inner := s.reenter(between.ctx, p.open(a, s.name, fixed(time.Hour)))
			require.Equal(t, 1, inner.ctx.Value(key{}))
			s.unlock(inner)
		}
		requireLive(t, outer)
		require.LessOrEqual(t, s.ttl(), long, "a re-entry has no lease of its own")
		s.unlock(between)
		s.unlock(outer)
	})
}

func TestOnlyTheHeldContextOfTheSameClientReenters(t *testing.T) {
	t.Parallel()
	each(t, guarded, func(t *testing.T, s *scene) {
		a := s.client()
		h := s.lock(s.gate(a))
		requireOnly(t, s.gate(a).tryDo(s.ctx, nothing), rcoord.ErrNotAcquired)
		requireOnly(t, s.gate(s.clientOn(a.Redis())).tryDo(h.ctx, nothing), rcoord.ErrNotAcquired)
		s.unlock(h)
	})
}

func TestSemaphoreDoesNotReenter(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), semaphore)
	g := s.gate(s.client())
	h := s.lock(g)
	requireOnly(t, g.tryDo(h.ctx, nothing), rcoord.ErrNotAcquired)
	s.unlock(h)
}

func TestHoldAdmitsOneChildUntilItsSubtreeIsReleased(t *testing.T) {
	t.Parallel()
	each(t, guarded, func(t *testing.T, s *scene) {
		a := s.client()
		g := s.gate(a)
		outer := s.lock(g)
		child := s.reenter(outer.ctx, g)
		grandchild := s.reenter(child.ctx, g)
		requireOnly(t, g.tryDo(outer.ctx, nothing), rcoord.ErrNotAcquired)
		requireOnly(t, s.gate(a, wait(time.Millisecond)).do(outer.ctx, nothing), rcoord.ErrNotAcquired)
		hurried, cancel := context.WithTimeout(outer.ctx, moment)
		defer cancel()
		require.ErrorIs(t, g.do(hurried, nothing), context.DeadlineExceeded)

		sibling := start(outer.ctx, g)
		s.unlock(child)
		harness.Never(t, moment, "the sibling is in beside the grandchild", sibling)
		s.unlock(grandchild)
		s.unlock(s.in(sibling).hold)
		s.unlock(outer)
		require.False(t, s.taken())
	})
}

func TestGoroutinesThatShareAHeldContextTakeTurns(t *testing.T) {
	t.Parallel()
	each(t, guarded, func(t *testing.T, s *scene) {
		g := s.gate(s.client())
		outer := s.lock(g)
		var inside atomic.Int32
		together(t, 10, func(int) error {
			return g.do(outer.ctx, func(held context.Context) error {
				defer inside.Add(-1)
				if inside.Add(1) > 1 {
					return errors.New("two are inside")
				}
				time.Sleep(time.Millisecond)
				return g.tryDo(held, nothing)
			})
		})
		s.unlock(outer)
	})
}

func TestLossReachesEveryReentry(t *testing.T) {
	t.Parallel()
	each(t, locks, func(t *testing.T, s *scene) {
		g := s.gate(s.client(), watchdog(short))
		outer := s.lock(g)
		inner := s.reenter(context.WithoutCancel(outer.ctx), g)
		var sibling <-chan attempt
		if s.p != reader {
			sibling = start(context.WithoutCancel(outer.ctx), g)
		}
		s.remove()
		s.awaitLoss(outer)
		s.awaitLoss(inner)
		if sibling != nil {
			requireOnly(t, harness.Await(t, "the waiting sibling fails", sibling).err, rcoord.ErrLost)
		}

		for _, ctx := range []context.Context{inner.ctx, context.WithoutCancel(inner.ctx)} {
			require.ErrorIs(t, g.do(ctx, nothing), rcoord.ErrLost)
		}
		requireOnly(t, inner.unlock(s.ctx), rcoord.ErrLost)
		requireOnly(t, outer.unlock(s.ctx), rcoord.ErrLost)
	})
}

func TestReleasedHoldGrantsNothing(t *testing.T) {
	t.Parallel()
	each(t, locks, func(t *testing.T, s *scene) {
		a := s.client()
		g := s.gate(a)
		old := s.lock(g)
		s.unlock(old)
		require.ErrorIs(t, g.do(old.ctx, nothing), context.Canceled)

		outliving := context.WithoutCancel(old.ctx)
		reopen := s.shut(a)
		requireOnly(t, g.tryDo(outliving, nothing), rcoord.ErrNotAcquired)
		reopen()
		fresh := s.reenter(outliving, g)
		require.True(t, s.taken())
		s.unlock(fresh)
	})
}

func TestReleasedReentryGrantsNothing(t *testing.T) {
	t.Parallel()
	each(t, guarded, func(t *testing.T, s *scene) {
		g := s.gate(s.client())
		outer := s.lock(g)
		inner := s.reenter(outer.ctx, g)
		s.unlock(inner)
		requireLive(t, outer)
		requireOnly(t, g.tryDo(context.WithoutCancel(inner.ctx), nothing), rcoord.ErrNotAcquired)
		s.unlock(outer)
	})
}

func TestReadsNestFreely(t *testing.T) {
	t.Parallel()
	each(t, table{reader, writer}, func(_ *testing.T, s *scene) {
		a := s.client()
		read := reader.open(a, s.name)
		outer := s.lock(s.gate(a))
		pending := s.queue(s.rival(s.client())) // A waiting writer keeps new readers out, but not these.
		first, second := s.reenter(outer.ctx, read), s.reenter(outer.ctx, read)
		for _, h := range []hold{s.reenter(first.ctx, read), first, second, outer} {
			s.unlock(h)
		}
		s.unlock(s.in(pending).hold)
	})
}

func TestWriteRemainsAfterAReadInsideIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), writer)
	a := s.client()
	write := s.lock(s.gate(a))
	s.unlock(s.reenter(write.ctx, reader.open(a, s.name)))
	requireLive(t, write)
	requireOnly(t, reader.open(s.client(), s.name).tryDo(s.ctx, nothing), rcoord.ErrNotAcquired)
	s.unlock(write)
}

func TestWriteInsideAReadIsInvalid(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), reader)
	a := s.client()
	read := s.lock(s.gate(a))
	for _, p := range guarded {
		requireOnly(t, harness.Await(t, p.name+" is refused", start(read.ctx, p.open(a, s.name))).err, rcoord.ErrInvalid)
	}
	requireLive(t, read)
	s.unlock(read)
}

func TestDetachMakesANewContender(t *testing.T) {
	t.Parallel()
	type key struct{}
	each(t, locks, func(t *testing.T, s *scene) {
		a := s.client()
		h := s.in(start(context.WithValue(s.ctx, key{}, 1), s.gate(a))).hold
		detached := rlock.Detach(h.ctx)
		require.Equal(t, 1, detached.Value(key{}))
		requireOnly(t, s.rival(a).tryDo(detached, nothing), rcoord.ErrNotAcquired)

		pending := start(context.WithoutCancel(detached), s.rival(a))
		s.awaitWaiters(1)
		s.unlock(h)
		require.True(t, isClosed(detached.Done()), "it still ends with the hold")
		next := s.in(pending).hold
		s.unlock(s.reenter(next.ctx, s.rival(a)))
		s.unlock(next)
	})
}

func TestRenewalWritesTheHoldCount(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), mutex)
	g := s.gate(s.client(), watchdog(short))
	outer := s.lock(g)
	owner, err := s.Do("HRANDFIELD", s.name).ToString()
	require.NoError(t, err)
	inner := s.reenter(outer.ctx, g)
	harness.Within(t, harness.Promptly, "the count is 2", func() bool { return s.Int("HGET", s.name, owner) == 2 })
	s.unlock(inner)
	harness.Within(t, harness.Promptly, "the count is 1", func() bool { return s.Int("HGET", s.name, owner) == 1 })
	s.unlock(outer)
}

package realredis_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rlock"
)

func fenceCounter(name string) string { return "redisson_lock_token:{" + name + "}" }

// draw takes the lock once, and returns that hold's token.
func (f *fixture) draw(m *rlock.Mutex) int64 {
	f.t.Helper()
	held, h := take(f.ctx, f.t, m.Lock)
	token := must(m.Fence(held))(f.t)
	require.NoError(f.t, h.Unlock(f.ctx))
	return token
}

func TestFenceRisesWithEveryHold(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, f *fixture, mutex primitives.NewMutex) {
		var mu sync.Mutex
		var tokens []int64
		var callers errgroup.Group
		for range 2 {
			m := mutex(f.client(), f.Name("m"))
			for range 10 { // Those of one Client may pass the lock among themselves.
				callers.Go(func() error {
					return m.Do(f.ctx, func(held context.Context) error {
						token, err := m.Fence(held)
						mu.Lock()
						defer mu.Unlock()
						tokens = append(tokens, token)
						return err
					})
				})
			}
		}
		require.NoError(t, callers.Wait())
		require.IsIncreasing(t, tokens)
		require.WithinDuration(t, time.Now(), time.UnixMicro(slices.Max(tokens)), time.Minute)
	})
}

func TestFenceIsDrawnOnceForAHold(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, link := f.proxied()
	name := f.Name("m")
	m := rlock.New(c, name)
	held, _ := take(f.ctx, t, m.Lock)
	require.False(t, f.exists(fenceCounter(name)), "those who do not ask pay nothing")
	tokens := make([]int64, 5)
	var askers errgroup.Group
	for i := range tokens {
		askers.Go(func() (err error) {
			tokens[i], err = m.Fence(held)
			return err
		})
	}
	require.NoError(t, askers.Wait())
	require.Len(t, slices.Compact(tokens), 1)

	link.ResetLog()
	nested, _ := take(held, t, rlock.NewFair(c, name).Lock)
	require.Equal(t, tokens[0], must(m.Fence(nested))(t))
	require.Zero(t, link.Count(proxy.Touching(fenceCounter(name))))
}

func TestFenceAndExecNeedTheHold(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, name, data := f.client(), f.Name("{m}"), f.Name("{m}data")
	m := rlock.New(c, name)
	refuses := func(ctx context.Context, m *rlock.Mutex, want error) {
		t.Helper()
		require.ErrorIs(t, errOf(m.Exec(ctx, command(c.Redis().B(), "INCR", data))), want)
		require.ErrorIs(t, errOf(m.Fence(ctx)), want)
	}
	held, h := take(f.ctx, t, m.Lock)
	refuses(f.ctx, m, rlock.ErrNotHeld)
	refuses(rlock.Detach(held), m, rlock.ErrNotHeld)
	refuses(held, rlock.New(c, f.Name("{m}other")), rlock.ErrNotHeld)
	refuses(held, rlock.New(f.client(), name), rlock.ErrNotHeld)
	require.NoError(t, h.Unlock(f.ctx))
	take(f.ctx, t, m.Lock)
	refuses(context.WithoutCancel(held), m, rlock.ErrNotHeld)
	require.Equal(t, []string{name}, f.Keys())
}

func TestFenceIsRefusedToAHolderThatHasNotHeardOfItsLoss(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, f *fixture, mutex primitives.NewMutex) {
		name := f.Name("m")
		m := mutex(f.client(), name)
		held, _ := take(f.ctx, t, m.Lock)
		require.True(t, must(m.ForceUnlock(f.ctx))(t))
		take(f.ctx, t, rlock.NewFair(f.client(), name).Lock)
		require.ErrorIs(t, errOf(m.Fence(held)), rlock.ErrLost)
		requireLost(held, t)
		require.False(t, f.exists(fenceCounter(name)))
	})
}

func TestFenceStillRisesAfterFlushAll(t *testing.T) {
	t.Parallel()
	f := fixtureOn(t, harness.Private(t, harness.Spec{Topology: harness.Standalone}))
	m := rlock.New(f.client(), f.Name("m"))
	f.draw(m)
	before := f.draw(m)
	require.NoError(t, must(f.Primary(""))(t).Run("FLUSHALL"))
	require.Empty(t, f.Keys())
	require.Greater(t, f.draw(m), before)
}

func TestFenceCountsOnFromACounterThatIsAheadOfTheClock(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("m")
	m := rlock.New(f.client(), name)
	ahead := time.Now().Add(time.Hour).UnixMicro()
	f.Do("SET", fenceCounter(name), strconv.FormatInt(ahead, 10))
	require.Equal(t, ahead+1, f.draw(m))
	require.Equal(t, ahead+2, f.draw(m))

	held, _ := take(f.ctx, t, m.Lock)
	for _, foreign := range []string{"not a number", strconv.Itoa(maxCount)} {
		f.Do("SET", fenceCounter(name), foreign)
		requireInvalid(t, errOf(m.Fence(held)), "fence counter")
		require.Equal(t, foreign, f.text("GET", fenceCounter(name)))
	}
}

func TestFenceWorksWhateverBracesTheNameHas(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c := f.client()
	for _, name := range []string{"{a}", "a{", "a}", "{}", "a{}{b}", "}{", "{{a}}"} {
		m := rlock.New(c, f.Name(name), rlock.WithFenceTTL(time.Minute))
		first := f.draw(m)
		require.Greater(t, f.draw(m), first, name)
	}
}

func TestFenceTTL(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, name := f.client(), f.Name("order:1")
	first := f.draw(rlock.New(c, name))
	f.requireTTL(fenceCounter(name), 30*24*time.Hour)
	f.Do("EXPIRE", fenceCounter(name), "60")
	f.draw(rlock.New(c, name))
	f.requireTTL(fenceCounter(name), 30*24*time.Hour)

	f.draw(rlock.New(c, name, rlock.WithPermanentFence()))
	require.EqualValues(t, -1, f.Int("PTTL", fenceCounter(name)))
	f.draw(rlock.New(c, name))
	require.EqualValues(t, -1, f.Int("PTTL", fenceCounter(name)), "a counter that was found without a TTL gets none")
	f.draw(rlock.New(c, name, rlock.WithFenceTTL(time.Hour)))
	f.requireTTL(fenceCounter(name), time.Hour)

	brief := rlock.New(c, name, rlock.WithFenceTTL(100*time.Millisecond))
	last := f.draw(brief)
	f.awaitGone(fenceCounter(name))
	require.Empty(t, f.Keys())
	require.IsIncreasing(t, []int64{first, last, f.draw(brief)})
}

// writeLate fences and, when told to, writes under a lock that it takes to be still its own.
func writeLate(child *harness.Child) error {
	c, err := child.Client(rcoord.WithWatchdogTTL(short))
	if err != nil {
		return err
	}
	m := rlock.New(c, child.Args[0])
	held, h, err := m.Lock(context.Background())
	if err != nil {
		return err
	}
	token, err := m.Fence(held)
	if err != nil {
		return err
	}
	child.Say("%d", token)
	child.Hear()
	_, err = m.Exec(context.WithoutCancel(held), command(c.Redis().B(), "SET", child.Args[1], "stale"))
	cause := context.Cause(held)
	for what, err := range map[string]error{"Exec": err, "the ctx's cause": cause, "Unlock": h.Unlock(held)} {
		if !errors.Is(err, rlock.ErrLost) {
			return errors.Join(fmt.Errorf("%s: want %w", what, rlock.ErrLost), err)
		}
	}
	return nil
}

func TestHolderStoppedPastItsLeaseCannotWrite(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, name, data := f.client(), f.Name("{m}"), f.Lasting("{m}data")
	worker := f.Worker("late-writer", name, data)
	stale := must(strconv.ParseInt(worker.Next(), 10, 64))(t)
	worker.Pause()
	worker.Send("write") // It is read the moment the process runs again.

	m := rlock.New(c, name)
	held, h := take(f.ctx, t, m.Lock)
	require.Greater(t, must(m.Fence(held))(t), stale)
	must(m.Exec(held, command(c.Redis().B(), "SET", data, "fresh")))(t)

	worker.Resume()
	require.NoError(t, worker.Wait())
	require.Equal(t, "fresh", f.text("GET", data))
	require.NoError(t, h.Unlock(f.ctx))
}

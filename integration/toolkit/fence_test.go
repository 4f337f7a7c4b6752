package toolkit_test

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
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rlock"
)

func fenceCounter(name string) string { return "redisson_lock_token:{" + name + "}" }

// draw takes the lock once, and returns that hold's token.
func (l *lab) draw(m *rlock.Mutex) int64 {
	l.t.Helper()
	held, h := take(l.ctx, l.t, m.Lock)
	token := must(m.Fence(held))(l.t)
	require.NoError(l.t, h.Unlock(l.ctx))
	return token
}

func TestFenceRisesWithEveryHold(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, l *lab, mutex newMutex) {
		var mu sync.Mutex
		var tokens []int64
		var callers errgroup.Group
		for range 2 {
			m := mutex(l.Client(), l.Name("m"))
			for range 10 { // Those of one Client may pass the lock among themselves.
				callers.Go(func() error {
					return m.Do(l.ctx, func(held context.Context) error {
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
	l := newLab(t)
	c, link := l.Proxied()
	name := l.Name("m")
	m := rlock.New(c, name)
	held, _ := take(l.ctx, t, m.Lock)
	require.False(t, l.exists(fenceCounter(name)), "those who do not ask pay nothing")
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
	l := newLab(t)
	c, name, data := l.Client(), l.Name("{m}"), l.Name("{m}data")
	m := rlock.New(c, name)
	refuses := func(ctx context.Context, m *rlock.Mutex, want error) {
		t.Helper()
		require.ErrorIs(t, errOf(m.Exec(ctx, command(c.Redis().B(), "INCR", data))), want)
		require.ErrorIs(t, errOf(m.Fence(ctx)), want)
	}
	held, h := take(l.ctx, t, m.Lock)
	refuses(l.ctx, m, rlock.ErrNotHeld)
	refuses(rlock.Detach(held), m, rlock.ErrNotHeld)
	refuses(held, rlock.New(c, l.Name("{m}other")), rlock.ErrNotHeld)
	refuses(held, rlock.New(l.Client(), name), rlock.ErrNotHeld)
	require.NoError(t, h.Unlock(l.ctx))
	take(l.ctx, t, m.Lock)
	refuses(context.WithoutCancel(held), m, rlock.ErrNotHeld)
	require.Equal(t, []string{name}, l.Keys())
}

func TestFenceIsRefusedToAHolderThatHasNotHeardOfItsLoss(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, l *lab, mutex newMutex) {
		name := l.Name("m")
		m := mutex(l.Client(), name)
		held, _ := take(l.ctx, t, m.Lock)
		require.True(t, must(m.ForceUnlock(l.ctx))(t))
		take(l.ctx, t, rlock.NewFair(l.Client(), name).Lock)
		require.ErrorIs(t, errOf(m.Fence(held)), rlock.ErrLost)
		requireLost(held, t)
		require.False(t, l.exists(fenceCounter(name)))
	})
}

func TestFenceStillRisesAfterFlushAll(t *testing.T) {
	t.Parallel()
	l := labOn(t, harness.Private(t, harness.Spec{Topology: harness.Standalone}))
	m := rlock.New(l.Client(), l.Name("m"))
	l.draw(m)
	before := l.draw(m)
	require.NoError(t, must(l.Primary(""))(t).Run("FLUSHALL"))
	require.Empty(t, l.Keys())
	require.Greater(t, l.draw(m), before)
}

func TestFenceCountsOnFromACounterThatIsAheadOfTheClock(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("m")
	m := rlock.New(l.Client(), name)
	ahead := time.Now().Add(time.Hour).UnixMicro()
	l.Do("SET", fenceCounter(name), strconv.FormatInt(ahead, 10))
	require.Equal(t, ahead+1, l.draw(m))
	require.Equal(t, ahead+2, l.draw(m))

	held, _ := take(l.ctx, t, m.Lock)
	for _, foreign := range []string{"not a number", strconv.Itoa(maxCount)} {
		l.Do("SET", fenceCounter(name), foreign)
		requireInvalid(t, errOf(m.Fence(held)), "fence counter")
		require.Equal(t, foreign, l.text("GET", fenceCounter(name)))
	}
}

func TestFenceWorksWhateverBracesTheNameHas(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.Client()
	for _, name := range []string{"{a}", "a{", "a}", "{}", "a{}{b}", "}{", "{{a}}"} {
		m := rlock.New(c, l.Name(name), rlock.WithFenceTTL(time.Minute))
		first := l.draw(m)
		require.Greater(t, l.draw(m), first, name)
	}
}

func TestFenceTTL(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c, name := l.Client(), l.Name("order:1")
	first := l.draw(rlock.New(c, name))
	l.requireTTL(fenceCounter(name), 30*24*time.Hour)
	l.Do("EXPIRE", fenceCounter(name), "60")
	l.draw(rlock.New(c, name))
	l.requireTTL(fenceCounter(name), 30*24*time.Hour)

	l.draw(rlock.New(c, name, rlock.WithPermanentFence()))
	require.EqualValues(t, -1, l.Int("PTTL", fenceCounter(name)))
	l.draw(rlock.New(c, name))
	require.EqualValues(t, -1, l.Int("PTTL", fenceCounter(name)), "a counter that was found without a TTL gets none")
	l.draw(rlock.New(c, name, rlock.WithFenceTTL(time.Hour)))
	l.requireTTL(fenceCounter(name), time.Hour)

	brief := rlock.New(c, name, rlock.WithFenceTTL(100*time.Millisecond))
	last := l.draw(brief)
	l.awaitGone(fenceCounter(name))
	require.Empty(t, l.Keys())
	require.IsIncreasing(t, []int64{first, last, l.draw(brief)})
}

// writeLate fences and, when told to, writes under a lock that it takes to be still its own.
func writeLate(child *harness.Child) error {
	c, err := child.Client(rcoord.WithWatchdogTTL(shortLease))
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
	l := newLab(t)
	c, name, data := l.Client(), l.Name("{m}"), l.Lasting("{m}data")
	worker := l.Worker("late-writer", name, data)
	stale := must(strconv.ParseInt(worker.Next(), 10, 64))(t)
	worker.Pause()
	worker.Send("write") // It is read the moment the process runs again.

	m := rlock.New(c, name)
	held, h := take(l.ctx, t, m.Lock)
	require.Greater(t, must(m.Fence(held))(t), stale)
	must(m.Exec(held, command(c.Redis().B(), "SET", data, "fresh")))(t)

	worker.Resume()
	require.NoError(t, worker.Wait())
	require.Equal(t, "fresh", l.text("GET", data))
	require.NoError(t, h.Unlock(l.ctx))
}

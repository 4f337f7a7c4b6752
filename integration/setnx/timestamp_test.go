package setnx_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
)

func stampedLock(c *rcoord.Client, name string, opts ...rlock.Option) *rlock.Mutex {
	return rlock.NewSetNX(c, name, append(opts, rlock.WithTimestampValue())...)
}

func TestTimestampIsRenewedAheadOfOldCode(t *testing.T) {
	t.Parallel()
	env := harness.New(t)
	old := &legacy{rdb: env.Redis(), key: env.Name("lock")}
	began := time.Now()
	_, hold := mustLock(t, stampedLock(env.Client(), old.key, rlock.WithWatchdogTTL(shortLease)))
	first := time.UnixMilli(env.Int("GET", old.key))
	require.WithinRange(t, first, began.Add(shortLease-time.Millisecond), time.Now().Add(shortLease))

	harness.Eventually(t, "the first value has lapsed", func() bool {
		timestamp.requireTry(t, old, false)
		patterns["timestamp:id"].requireTry(t, old, false)
		return time.Since(first) > settle
	})
	require.Greater(t, env.Int("GET", old.key), time.Now().UnixMilli())
	require.NoError(t, hold.Unlock(t.Context()))
	require.Zero(t, env.Int("EXISTS", old.key))
}

func TestExtendMovesTheTimestamp(t *testing.T) {
	t.Parallel()
	env := harness.New(t)
	name := env.Name("lock")
	_, hold := mustLock(t, stampedLock(env.Client(), name, rlock.WithFixedTTL(lease)))
	require.NoError(t, hold.Extend(t.Context(), time.Hour))
	require.WithinDuration(t, time.Now().Add(time.Hour), time.UnixMilli(env.Int("GET", name)), harness.Promptly)
	require.NoError(t, hold.Unlock(t.Context()))
}

func TestALapsedTimestampIsTakenOver(t *testing.T) {
	t.Parallel()
	for title, suffix := range map[string]string{"bare": "", "with an id": ":worker-7"} {
		t.Run(title, func(t *testing.T) {
			env := harness.New(t)
			name, c := env.Name("lock"), env.Client()
			m := stampedLock(c, name)

			env.Do("SET", name, stampIn(lease)+suffix)
			requireBusy(t, m)

			env.Do("SET", name, stampIn(-time.Second)+suffix)
			requireBusy(t, rlock.NewSetNX(c, name))
			require.NoError(t, m.TryDo(t.Context(), nothing))

			// Nothing happens in Redis when this one lapses.
			lapses := time.Now().Add(settle).UnixMilli()
			env.Do("SET", name, strconv.FormatInt(lapses, 10)+suffix)
			require.NoError(t, harness.Await(t, "the waiter has taken over", harness.Go(func() error {
				return m.Do(t.Context(), nothing)
			})))
			require.GreaterOrEqual(t, time.Now().UnixMilli(), lapses)
		})
	}
}

func TestOtherValuesAreNeverTakenOver(t *testing.T) {
	t.Parallel()
	env := harness.New(t)
	name := env.Lasting("lock")
	m := stampedLock(env.Client(), name)
	inSeconds := strconv.FormatInt(time.Now().Add(lease).Unix(), 10)
	for _, value := range []string{"1", "", "locked", inSeconds, "id:" + stampIn(-time.Hour), stampIn(-time.Hour) + ".5"} {
		env.Do("SET", name, value)
		requireBusy(t, m)
	}
}

func TestOldCodeGetsInAfterOurHolderHasDied(t *testing.T) {
	t.Parallel()
	env := harness.New(t)
	old := &legacy{rdb: env.Redis(), key: env.Name("lock")}
	c, link := env.Proxied()
	held, _ := mustLock(t, stampedLock(c, old.key, rlock.WithWatchdogTTL(shortLease)))
	link.Cut()
	limit, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	require.NoError(t, timestamp.locker(old)(limit, func(context.Context) error {
		require.ErrorIs(t, context.Cause(held), rlock.ErrLost)
		return nil
	}))
}

// Old code that loses the race for a lapsed lock has by then overwritten the winner's value.
func TestALosersGetsetIsALoss(t *testing.T) {
	t.Parallel()
	env := harness.New(t)
	name := env.Lasting("lock")
	env.Do("SET", name, stampIn(-time.Second))
	m := stampedLock(env.Client(), name, rlock.WithWatchdogTTL(shortLease))
	held, hold := mustLock(t, m)

	theirs := stampIn(lease)
	require.Greater(t, env.Int("GETSET", name, theirs), time.Now().UnixMilli(), "old code sees that it has lost")
	harness.Await(t, "the loss is announced", held.Done())
	require.ErrorIs(t, hold.Unlock(t.Context()), rlock.ErrLost)
	require.Equal(t, theirs, strconv.FormatInt(env.Int("GET", name), 10))
	requireBusy(t, m)
}

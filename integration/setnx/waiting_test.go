package setnx_test

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/contest"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rlock"
)

const (
	// settle is how long a waiter is watched for getting in when it must not.
	settle     = 300 * time.Millisecond
	shortLease = 3 * time.Second
	heartbeat  = time.Second
)

// eachLock runs test for every way to wait for a lock, all at once.
func eachLock(t *testing.T, test func(*testing.T, func(*rcoord.Client, string) contest.Locker)) {
	subtests := map[string]func(*testing.T){}
	for _, p := range primitives.With(primitives.Reentrant).Without(primitives.SeveralKeys) {
		open := func(c *rcoord.Client, name string) contest.Locker { return p.Open(c, name).Do }
		subtests[p.Name] = func(t *testing.T) { test(t, open) }
	}
	contest.Together(t, subtests)
}

func awaitTries(t *testing.T, link *proxy.Proxy, name string, n int) {
	t.Helper()
	harness.Eventually(t, "the waiter has asked", func() bool { return link.Count(proxy.Script(), proxy.Touching(name)) >= n })
}

func TestWaitingBehindAForeignKeyIsCheap(t *testing.T) {
	t.Parallel()
	eachLock(t, func(t *testing.T, open func(*rcoord.Client, string) contest.Locker) {
		env := harness.New(t)
		name := env.Name("lock")
		c, link := env.Proxied()
		env.Do("SET", name, "theirs", "PX", "30000")
		var waiters []<-chan error
		for range 5 {
			waiters = append(waiters, harness.Go(func() error { return open(c, name)(t.Context(), nothing) }))
		}
		awaitTries(t, link, name, 1)
		harness.Never(t, heartbeat, "a waiter is in", waiters[0])

		link.ResetLog()
		began := time.Now()
		harness.Never(t, 3*heartbeat, "a waiter is in", waiters[0])
		sent := link.Commands(proxy.Not(proxy.Housekeeping()))
		rate, limit := float64(len(sent))/time.Since(began).Seconds(), 2.0
		if !env.Tracking() {
			limit = 12 // It polls every 100 ms.
		}
		t.Logf("%.1f commands a second", rate)
		require.LessOrEqual(t, rate, limit, "%v", sent)

		env.Do("DEL", name)
		for _, in := range waiters {
			require.NoError(t, harness.Await(t, "a waiter is in", in))
		}
	})
}

// The heartbeat alone would let a waiter in within a second. So the key goes just after one,
// and the waiter must ask again well before the next; a stalled machine gets further rounds.
func TestAWaiterDoesNotWaitForItsHeartbeat(t *testing.T) {
	t.Parallel()
	eachLock(t, func(t *testing.T, open func(*rcoord.Client, string) contest.Locker) {
		env := harness.New(t)
		c, link := env.Proxied()
		round := 0
		for how, end := range map[string]func(string){
			"deleted": func(name string) { env.Do("DEL", name) },
			"expired": func(name string) { env.Do("PEXPIRE", name, "30") },
		} {
			harness.Eventually(t, "a waiter is woken by a key being "+how, func() bool {
				round++
				name := env.Name("lock" + strconv.Itoa(round) + ".")
				env.Do("SET", name, "theirs", "PX", "30000")
				in := harness.Go(func() error { return open(c, name)(t.Context(), nothing) })
				harness.Never(t, settle, "the waiter is in", in)
				asked := proxy.Touching(name)
				awaitTries(t, link, name, link.Count(proxy.Script(), asked)+1)
				beats := link.Commands(proxy.Script(), asked)
				end(name)
				require.NoError(t, harness.Await(t, "the waiter is in", in))
				return time.Since(beats[len(beats)-1].At) < heartbeat*3/4
			})
		}
	})
}

func TestAWaiterThatMissesTheInvalidationStillGetsIn(t *testing.T) {
	t.Parallel()
	eachLock(t, func(t *testing.T, open func(*rcoord.Client, string) contest.Locker) {
		env := harness.New(t)
		name := env.Name("lock")
		c, link := env.Proxied()
		dropped := link.Always(proxy.DropPush, proxy.Named("invalidate"), proxy.Touching(name))
		env.Do("SET", name, "theirs", "PX", "30000")
		in := harness.Go(func() error { return open(c, name)(t.Context(), nothing) })
		awaitTries(t, link, name, 3)
		env.Do("DEL", name)
		require.NoError(t, harness.Await(t, "the waiter is in", in))
		if env.Tracking() {
			harness.Await(t, "Redis has sent an invalidation", dropped.Hit())
		}
	})
}

func TestAKeyWhoseExpireNeverRan(t *testing.T) {
	t.Parallel()
	for _, p := range primitives.With(primitives.Mutex) {
		t.Run(p.Name, func(t *testing.T) {
			env := harness.New(t)
			name := env.Name("lock")
			var log harness.Log
			c := env.Client(rcoord.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
			m := p.NewMutex(c, name)
			env.Do("SETNX", name, "1")

			status, err := m.Status(t.Context())
			require.NoError(t, err)
			require.Equal(t, rlock.Status{Locked: true, Holder: "1", Foreign: true, NoTTL: true}, status)

			deadline, cancel := context.WithTimeout(t.Context(), heartbeat)
			defer cancel()
			for _, err := range []error{
				m.TryDo(t.Context(), nothing),
				m.Do(deadline, nothing),
				p.NewMutex(c, name, rlock.WithWait(settle)).Do(t.Context(), nothing),
			} {
				require.ErrorIs(t, err, rlock.ErrNotAcquired)
				require.ErrorContains(t, err, "no TTL")
			}
			harness.Eventually(t, "the key is logged", func() bool { return log.Count("no TTL") > 0 })
			require.Equal(t, 1, log.Count("no TTL"))
			require.Equal(t, 1, log.Count(name))
			require.EqualValues(t, -1, env.Int("PTTL", name), "the key is left as it was")

			env.Do("EXPIRE", name, "30")
			err = m.TryDo(t.Context(), nothing)
			require.ErrorIs(t, err, rlock.ErrNotAcquired)
			require.NotContains(t, err.Error(), "no TTL")

			env.Do("PERSIST", name)
			in := harness.Go(func() error { return m.Do(t.Context(), nothing) })
			harness.Never(t, settle, "the waiter is in", in)
			freed, err := m.ForceUnlock(t.Context())
			require.NoError(t, err)
			require.True(t, freed)
			require.NoError(t, harness.Await(t, "the waiter is in", in))
		})
	}
}

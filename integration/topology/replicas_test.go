package topology_test

import (
	"context"
	"log/slog"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

// These tests are about what a client with no option set does about real replicas. Package virtualtime
// has the times.

func TestFailoverGrantsTwiceOnlyWithoutReplicaAck(t *testing.T) {
	on(t, withFailover, replicated, func(t *testing.T, env *harness.Env) {
		reckless, recklessLink := env.Proxied(quiet, rcoord.WithoutReplicaAck())
		usual, usualLink := env.Proxied(quiet)
		open := func(c *rcoord.Client, name string) *rlock.Mutex {
			return rlock.New(c, inSlot(env, name), rlock.WithWatchdogTTL(time.Hour))
		}
		stock, total := inSlot(env, "stock"), inSlot(env, "total")
		env.AllowKeys(stock, total)
		require.NoError(t, env.Replicated(stock))
		require.NoError(t, rsemaphore.NewCounter(usual, stock).Add(t.Context(), 1))
		require.NoError(t, rsemaphore.NewCounter(usual, stock).TryAcquire(t.Context(), 1))
		require.NoError(t, increment(t.Context(), usual, total))
		_, early := lock(t, open(usual, "early"))

		require.NoError(t, env.CutReplication(stock))
		_, unreplicated := lock(t, open(reckless, "reckless"))
		// The replica has only just left, so it may be the next primary.
		soon, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, open(usual, "late").TryDo(soon, nothing), rcoord.ErrUnavailable)

		// The holders are cut off with the primary. Otherwise tracking would soon tell them.
		recklessLink.Cut()
		usualLink.Cut()
		require.NoError(t, env.CrashFailover(stock))
		second := env.Client()

		_, again := lock(t, open(second, "reckless"))
		require.NoError(t, unreplicated.Err(), "without acknowledgement, two holds are live at once")
		require.NoError(t, again.Unlock(t.Context()))

		require.ErrorIs(t, open(second, "early").TryDo(t.Context(), nothing), rcoord.ErrNotAcquired)
		require.NoError(t, early.Err())
		require.ErrorIs(t, rsemaphore.NewCounter(second, stock).TryAcquire(t.Context(), 1), rcoord.ErrNotAcquired)
		require.EqualValues(t, 1, env.Int("GET", total))
		require.NoError(t, open(second, "late").TryDo(t.Context(), nothing), "this is the name's only grant")
	})
}

// users are the ACL rules that leave a client each of its ways to find a replica.
var users = map[string][]string{
	"INFO":        {"+@all"},
	"ROLE":        {"+@all", "-@dangerous", "+role"},
	"-@dangerous": {"+@all", "-@dangerous"},
	"only WAIT":   {"+@all", "-@dangerous", "-memory"},
}

func asEachUser(t *testing.T, spec harness.Spec, test func(t *testing.T, env *harness.Env, url string)) {
	t.Parallel()
	spec.Topology = harness.Standalone
	for name, rules := range users {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := harness.Private(t, spec)
			user := []string{"ACL", "SETUSER", "app", "on", ">secret", "~*", "&*"}
			tracking := []string{"+client|tracking", "+client|caching"} // Redis 6.2 counts all of CLIENT as dangerous.
			require.NoError(t, env.OnAll(slices.Concat(user, rules, tracking)...))
			test(t, env, edited(t, env.URL(), url.UserPassword("app", "secret")))
		})
	}
}

// waits returns how many WAITs the server has run while fn did.
func waits(t *testing.T, env *harness.Env, fn func()) int {
	t.Helper()
	require.NoError(t, env.ResetCalls())
	fn()
	calls, err := env.Calls()
	require.NoError(t, err)
	return calls["wait"]
}

// Before Redis 7.2, "WAIT 0 0" misses a replica that has yet to report another client's last write.
func TestAFirstCallFindsTheReplicaOfABusyPrimary(t *testing.T) {
	asEachUser(t, replicated, func(t *testing.T, env *harness.Env, url string) {
		const locks = 10
		env.Do("SET", env.Name("traffic"), "0", "EX", "60")
		require.NoError(t, env.Replicated(""))
		require.EqualValues(t, 1, env.Int("WAIT", "1", "5000"))
		for range 3 {
			env.Do("INCR", env.Name("traffic"))
			mu := rlock.New(dial(t, url), env.Name("lock"))
			require.GreaterOrEqual(t, waits(t, env, func() {
				for range locks {
					require.NoError(t, mu.TryDo(t.Context(), nothing))
				}
			}), locks)
		}
	})
}

func TestAReplicaThatDiesAndComesBackIsFollowed(t *testing.T) {
	asEachUser(t, replicated, func(t *testing.T, env *harness.Env, url string) {
		var log harness.Log
		c := dial(t, url, rcoord.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		mu := rlock.New(c, env.Name("lock"))
		_, hold := lock(t, rlock.New(c, env.Name("held")))
		require.NoError(t, env.Replicated(""))
		harness.Eventually(t, "writes wait", func() bool { return waitsForReplica(t, env, mu) })

		replicas, err := env.Replicas("")
		require.NoError(t, err)
		replicas[0].Kill()
		harness.Eventually(t, "a lock is granted", func() bool { return mu.TryDo(t.Context(), nothing) == nil })
		harness.Eventually(t, "the log says so", func() bool { return log.Count("replica is gone") == 1 })

		require.NoError(t, env.Settle())
		harness.Eventually(t, "the log says that it is back", func() bool { return log.Count("has a replica again") == 1 })
		require.True(t, waitsForReplica(t, env, mu))
		require.NoError(t, hold.Unlock(t.Context()))
	})
}

func waitsForReplica(t *testing.T, env *harness.Env, mu *rlock.Mutex) bool {
	t.Helper()
	const locks = 10
	return waits(t, env, func() {
		for range locks {
			require.NoError(t, mu.TryDo(t.Context(), nothing))
		}
	}) >= locks
}

func TestAHungReplicaIsGivenUp(t *testing.T) {
	asEachUser(t, replicated, func(t *testing.T, env *harness.Env, url string) {
		c := dial(t, url, quiet)
		mu := rlock.New(c, env.Name("lock"))
		_, hold := lock(t, rlock.New(c, env.Name("held")))
		harness.Eventually(t, "writes wait", func() bool { return waitsForReplica(t, env, mu) })

		defer stall(t, env, "")()
		require.ErrorIs(t, mu.TryDo(t.Context(), nothing), rcoord.ErrUnavailable)
		harness.Eventually(t, "a lock is granted", func() bool { return mu.TryDo(t.Context(), nothing) == nil })
		require.NoError(t, hold.Unlock(t.Context()))
	})
}

func TestWithNoReplicaNoWriteWaits(t *testing.T) {
	asEachUser(t, harness.Spec{}, func(t *testing.T, env *harness.Env, url string) {
		c := dial(t, url)
		require.NoError(t, increment(t.Context(), c, env.Lasting("total")))
		require.False(t, waitsForReplica(t, env, rlock.New(c, env.Name("lock"))))
	})
}

func TestAServerThatEvictsIsLoggedOnConnecting(t *testing.T) {
	on(t, everyTopology, harness.Spec{}, func(t *testing.T, env *harness.Env) {
		require.NoError(t, env.OnAll("CONFIG", "SET", "maxmemory", "1gb"))
		require.NoError(t, env.OnAll("CONFIG", "SET", "maxmemory-policy", "volatile-lru"))
		var log harness.Log
		dial(t, env.URL(), rcoord.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		harness.Eventually(t, "the warning is logged", func() bool { return log.Count("policy=volatile-lru") == 1 })
	})
}

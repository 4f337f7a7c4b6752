package topology_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rsemaphore"
)

func requireKept(t *testing.T, env *harness.Env, name string, told int64) {
	t.Helper()
	kept, err := primaryOf(t, env, name).Do("GET", name)
	require.NoError(t, err)
	value, err := kept.AsInt64()
	require.NoError(t, err)
	assert.GreaterOrEqual(t, value, told, "%s has less than its callers were told", name)
}

// addThroughAFailover has each client add to a Counter of its own until a planned failover is over.
func addThroughAFailover(t *testing.T, env *harness.Env, before func(), clients ...*rcoord.Client) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	names := make([]string, len(clients))
	told := make([]int64, len(clients))
	var callers sync.WaitGroup
	for i, c := range clients {
		names[i] = env.Lasting(fmt.Sprint("sold-", i))
		sold := rsemaphore.NewCounter(c, names[i])
		require.NoError(t, sold.Add(t.Context(), 1))
		told[i] = 1
		callers.Go(func() {
			for ctx.Err() == nil {
				if sold.Add(t.Context(), 1) == nil {
					told[i]++
				}
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	before()
	err := env.Failover("")
	stop()
	callers.Wait()
	require.NoError(t, err)
	for i, name := range names {
		requireKept(t, env, name, told[i])
	}
}

// By default Sentinel moves one replica at a time, and announces the new primary only after the last.
// A borrowed client waits for that announcement.
func TestPlannedFailoverWithSentinelsDefaultsUndoesNothingThatWasTold(t *testing.T) {
	on(t, underSentinel, harness.Spec{Replicas: 3}, func(t *testing.T, env *harness.Env) {
		for _, sentinel := range env.Sentinels() {
			require.NoError(t, sentinel.Run("SENTINEL", "SET", "rcoord", "parallel-syncs", "1", "failover-timeout", "180000"))
		}
		require.NoError(t, env.Replicated(""))
		addThroughAFailover(t, env, func() {}, env.Client(quiet))
	})
}

// A replica pauses for as long when it forks, or loads its data after a restart.
func TestPlannedFailoverSoonAfterAReplicaWasSlowUndoesNothingThatWasTold(t *testing.T) {
	on(t, underSentinel, harness.Spec{Replicas: 2}, func(t *testing.T, env *harness.Env) {
		require.NoError(t, env.Replicated(""))
		replicas, err := env.Replicas("")
		require.NoError(t, err)
		addThroughAFailover(t, env, func() {
			require.NoError(t, replicas[0].Pause())
			time.Sleep(300 * time.Millisecond)
			require.NoError(t, replicas[0].Resume())
			time.Sleep(2 * time.Second)
		}, dial(t, env.URL(), quiet))
	})
}

// The transaction has its connection to the old primary before the client's first census has arrived.
func TestAFirstCommitDoesNotGoToTheOldPrimary(t *testing.T) {
	on(t, underSentinel, replicated, func(t *testing.T, env *harness.Env) {
		name := env.Lasting("total")
		env.Do("SET", name, "0")
		require.NoError(t, env.Replicated(name))
		old := primaryOf(t, env, name)
		c := dial(t, env.URL(), quiet)
		failover := harness.Go(func() error { return env.Failover(name) })
		harness.Eventually(t, "the replica has left", func() bool {
			info, err := old.Info("replication")
			return err == nil && info["connected_slaves"] == "0"
		})
		var told int64
		if increment(t.Context(), c, name) == nil {
			told++
		}
		require.NoError(t, <-failover)
		requireKept(t, env, name, told)
	})
}

// When the commit is let go, the new primary has a replica, so writes still wait for one.
func TestACommitThatWasHeldBackDoesNotGoToTheOldPrimary(t *testing.T) {
	on(t, underSentinel, harness.Spec{Replicas: 2}, func(t *testing.T, env *harness.Env) {
		name := env.Lasting("total")
		require.NoError(t, env.Replicated(name))
		old := primaryOf(t, env, name)
		c := dial(t, env.URL(), quiet)
		require.NoError(t, increment(t.Context(), c, name))
		failover := harness.Go(func() error { return env.Failover(name) })
		harness.Eventually(t, "a replica has left", func() bool {
			info, err := old.Info("replication")
			return err == nil && info["connected_slaves"] == "1"
		})
		other := harness.Go(func() error { return rsemaphore.NewCounter(c, env.Lasting("sold")).Add(t.Context(), 1) })
		time.Sleep(300 * time.Millisecond) // That write shows the client that the replica has left.
		require.NoError(t, increment(t.Context(), c, name))
		require.NoError(t, <-other)
		require.NoError(t, <-failover)
		requireKept(t, env, name, 2)
	})
}

// Redis 6.2.6 keeps the old primary paused for 10 s, and as a replica it acknowledges nothing until then.
func TestCallsAreServedAfterAPlannedClusterFailover(t *testing.T) {
	t.Parallel()
	for _, replicas := range []int{1, 2} {
		t.Run(fmt.Sprint(replicas), func(t *testing.T) {
			t.Parallel()
			env := harness.Private(t, harness.Spec{Topology: harness.Cluster, Replicas: replicas})
			name := env.Lasting("sold")
			require.NoError(t, env.Replicated(name))
			sold := rsemaphore.NewCounter(dial(t, env.URL(), quiet), name)
			require.NoError(t, sold.Add(t.Context(), 1))
			require.NoError(t, env.Failover(name))
			time.Sleep(time.Second) // The old primary has reported its offset by then.
			for range 3 {
				if !assert.NoError(t, sold.Add(t.Context(), 1)) {
					info, _ := primaryOf(t, env, name).Info("replication")
					t.Log(info["master_repl_offset"], info["slave0"], info["slave1"])
				}
			}
		})
	}
}

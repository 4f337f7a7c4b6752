//go:build unix

package cli

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
)

func smoke(t *testing.T, u user) {
	t.Helper()
	countUnderLock(t, u, 3)
	holder := u.hold("lock", "a")
	require.Equal(t, []string{"a lock"}, u.list())
	holder.finish()
	require.Empty(t, u.doctor(0))
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	smoke(t, userOf(t, harness.Private(t, harness.Spec{Topology: harness.Sentinel})))
}

func TestCluster(t *testing.T) {
	t.Parallel()
	env := harness.Private(t, harness.Spec{Topology: harness.Cluster})
	u := userOf(t, env)
	smoke(t, u)

	var want []string
	c := env.Client()
	for i, shards := 0, map[*harness.Node]bool{}; len(shards) < 3 || i < 10; i++ {
		name := fmt.Sprint("n", i)
		take(t, rlock.New(c, env.Name(name)))
		primary, err := env.Primary(env.Name(name))
		require.NoError(t, err)
		shards[primary], want = true, append(want, name+" lock")
	}
	slices.Sort(want)
	require.Equal(t, want, u.list(), "each once, from every shard")

	replicas, err := env.Replicas(env.Name("n0"))
	require.NoError(t, err)
	require.NoError(t, replicas[0].Run("CONFIG", "SET", "maxmemory-policy", "allkeys-lru"))
	require.Contains(t, u.doctor(1)["eviction"].Detail, replicas[0].Addr())

	replicas[0].Kill()
	require.Equal(t, want, u.list(), "a dead replica does not matter")
}

func TestLockWaitsForAReplicaUnlessToldNotTo(t *testing.T) {
	t.Parallel()
	env := harness.Private(t, harness.Spec{Topology: harness.Standalone, Replicas: 1})
	u := userOf(t, env)
	waitsOf := func(flags ...string) int {
		require.NoError(t, env.ResetCalls())
		u.hold(append([]string{"lock", "a"}, flags...)...).finish()
		calls, err := env.Calls()
		require.NoError(t, err)
		return calls["wait"]
	}
	require.Zero(t, waitsOf("--no-replica-ack"))
	require.EqualValues(t, 1, env.Int("WAIT", "1", "5000"))
	require.GreaterOrEqual(t, waitsOf(), 2, "one shows that the server has WAIT, and one follows the lock")
}

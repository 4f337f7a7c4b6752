// Package topology_test tests what depends on how Redis is deployed: Sentinel, Cluster, TLS, ACLs,
// replica acknowledgement and a full server. Each test starts the servers that it needs.
package topology_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rlock"
)

func TestMain(m *testing.M) {
	harness.Main(m, harness.Job{Name: "dial", Run: dialTrusting}, harness.Job{Name: "campaign", Run: campaign})
}

// quiet drops the warnings that these faults are bound to cause.
var quiet = rcoord.WithLogger(slog.New(slog.DiscardHandler))

var (
	everyTopology = []harness.Topology{harness.Standalone, harness.Sentinel, harness.Cluster}
	withFailover  = []harness.Topology{harness.Sentinel, harness.Cluster}
)

// on runs test in parallel on private servers of each topology.
func on(t *testing.T, topologies []harness.Topology, spec harness.Spec, test func(*testing.T, *harness.Env)) {
	t.Parallel()
	for _, topology := range topologies {
		spec.Topology = topology
		spec := spec
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			test(t, harness.Private(t, spec))
		})
	}
}

// inSlot returns a name that shares its slot with the test's other such names.
func inSlot(env *harness.Env, name string) string { return env.Name("{s}" + name) }

func primaryOf(t *testing.T, env *harness.Env, key string) *harness.Node {
	t.Helper()
	primary, err := env.Primary(key)
	require.NoError(t, err)
	return primary
}

func lock(t *testing.T, mu *rlock.Mutex) (context.Context, *rlock.Hold) {
	t.Helper()
	held, hold, err := mu.TryLock(t.Context())
	require.NoError(t, err)
	return held, hold
}

func nothing(context.Context) error { return nil }

// at matches the traffic of one node.
func at(node *harness.Node) proxy.Match {
	return func(c proxy.Command) bool { return c.Node == node.Addr() }
}

// awaitCommand waits until a matching command has passed link.
func awaitCommand(t *testing.T, link *proxy.Proxy, what string, matches ...proxy.Match) {
	t.Helper()
	harness.Within(t, harness.Promptly, what, func() bool { return link.Count(matches...) > 0 })
}

// refreshing makes a client look for a new primary by itself, as Dial does.
func refreshing(option *rueidis.ClientOption) {
	option.ClusterOption.ShardsRefreshInterval = time.Second
	option.Sentinel.TopologyRefreshInterval = time.Second
}

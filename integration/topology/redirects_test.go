package topology_test

import (
	"net"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rlock"
)

const shortLease = 3 * time.Second

// withAndWithoutAck runs test on servers of its own, once for each kind of client.
func withAndWithoutAck(t *testing.T, spec harness.Spec, test func(*testing.T, *harness.Env, ...rcoord.Option)) {
	t.Parallel()
	for kind, opts := range map[string][]rcoord.Option{"default": nil, "strict": {acked}, "off": {rcoord.WithoutReplicaAck()}} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, harness.Private(t, spec), append(opts, rcoord.WithWatchdogTTL(shortLease))...)
		})
	}
}

// holdThrough requires a hold to last while its slot is half moved.
func holdThrough(t *testing.T, c *rcoord.Client, name string, begin func(string) (*harness.Migration, error)) {
	t.Helper()
	_, hold := lock(t, rlock.New(c, name))
	migration, err := begin(name)
	require.NoError(t, err)
	harness.Never(t, shortLease, "the hold is lost before its key has moved", hold.Done())
	require.NoError(t, migration.Move(name))
	harness.Never(t, shortLease+time.Second, "the hold on the moved key is lost", hold.Done())
	require.NoError(t, hold.Unlock(t.Context()))
	require.NoError(t, migration.Finish())
}

// CLUSTER SLOTS does not list a primary until it has a slot.
func TestHoldLastsWhileItsSlotMovesToANewShard(t *testing.T) {
	withAndWithoutAck(t, harness.Spec{Topology: harness.Cluster}, func(t *testing.T, env *harness.Env, opts ...rcoord.Option) {
		url := env.URL()
		added, err := env.AddShard()
		require.NoError(t, err)
		holdThrough(t, dial(t, url, opts...), env.Name("lock"), func(key string) (*harness.Migration, error) {
			return env.BeginMigrationTo(key, added)
		})
	})
}

// Before Redis 8, rueidis gives no connection to such a shard, and so WAIT cannot be sent there.
func TestHoldLastsByDefaultWhileItsSlotMovesToANewShardThatIsHidden(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"a seed address", "no host"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			env := harness.Private(t, harness.Spec{Topology: harness.Cluster})
			seeds := []string{primaryOf(t, env, "").Addr()}
			added, err := env.AddShard()
			require.NoError(t, err)
			if how == "a seed address" {
				seeds = append(seeds, added.Addr())
			}
			c, err := rcoord.Open(rueidis.ClientOption{InitAddress: seeds}, rcoord.WithWatchdogTTL(shortLease))
			require.NoError(t, err)
			defer c.Close()
			holdThrough(t, c, env.Name("lock"), func(key string) (*harness.Migration, error) {
				migration, err := env.BeginMigrationTo(key, added)
				if err == nil && how == "no host" && migration.From.Run("CONFIG", "SET", "cluster-preferred-endpoint-type", "unknown-endpoint") != nil {
					t.Log("SKIPPED in part: this server always names a host")
				}
				return migration, err
			})
		})
	}
}

// A redirect has no brackets round an IPv6 address, and rueidis's name for the node has.
func TestHoldLastsWhileItsSlotMovesOverIPv6(t *testing.T) {
	l, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skip("SKIPPED: this machine has no IPv6 loopback")
	}
	require.NoError(t, l.Close())
	spec := harness.Spec{Topology: harness.Cluster, Settings: []string{"bind 127.0.0.1 ::1", "cluster-announce-ip ::1"}}
	withAndWithoutAck(t, spec, func(t *testing.T, env *harness.Env, opts ...rcoord.Option) {
		holdThrough(t, dial(t, env.URL(), opts...), env.Name("lock"), env.BeginMigration)
	})
}

func TestHoldLastsWhileItsSlotMovesBetweenNodesThatNameNoHost(t *testing.T) {
	withAndWithoutAck(t, harness.Spec{Topology: harness.Cluster}, func(t *testing.T, env *harness.Env, opts ...rcoord.Option) {
		c, name := dial(t, env.URL(), opts...), env.Name("lock")
		holdThrough(t, c, name, func(key string) (*harness.Migration, error) {
			migration, err := env.BeginMigration(key)
			if err == nil && migration.From.Run("CONFIG", "SET", "cluster-preferred-endpoint-type", "unknown-endpoint") != nil {
				t.Log("SKIPPED in part: this server always names a host")
			}
			return migration, err
		})
	})
}

func TestRedirectedRenewalLeavesASilentNodeOnceItIsReplaced(t *testing.T) {
	t.Parallel()
	const lease = 9 * time.Second
	env := harness.Private(t, harness.Spec{Topology: harness.Cluster})
	c, link := env.Proxied(rcoord.WithWatchdogTTL(lease), quiet)
	name := env.Name("lock")
	_, hold := lock(t, rlock.New(c, name))
	migration, err := env.BeginMigration(name)
	require.NoError(t, err)
	require.NoError(t, migration.Move(name))
	link.ResetLog()
	awaitCommand(t, link, "a renewal is redirected", proxy.Named("asking"))

	stuck := link.Once(proxy.HoldRequest, proxy.Named("asking"))
	harness.Await(t, "so is the next", stuck.Hit())
	link.BlackHole(migration.To.Addr())
	require.NoError(t, migration.Finish())
	require.NoError(t, env.Failover(name))
	harness.Never(t, lease, "the hold is lost", hold.Done())
	require.NoError(t, hold.Unlock(t.Context()))
}

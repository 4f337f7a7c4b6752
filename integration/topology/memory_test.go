package topology_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/rlock"
)

func TestFullServerRenewsAndReleases(t *testing.T) {
	topologies := []harness.Topology{harness.Standalone, harness.Cluster}
	on(t, topologies, harness.Spec{Settings: []string{"maxmemory-policy noeviction"}}, func(t *testing.T, env *harness.Env) {
		const ttl = 3 * time.Second
		holder, waiter := env.Client(rcoord.WithWatchdogTTL(ttl)), env.Client()
		all := parkAll(t, env, holder, waiter, env.Prefix)
		_, unwanted := lock(t, rlock.New(holder, env.Name("unwanted")))

		require.NoError(t, env.OnAll("CONFIG", "SET", "maxmemory", "1"))
		for _, p := range leased {
			_, err := tryHold(t.Context(), p, waiter, env.Name("new-"+p.Name))
			require.ErrorIs(t, err, rcoord.ErrUnavailable, p.Name)
			require.ErrorContains(t, err, "OOM", p.Name)
		}
		harness.Never(t, ttl+ttl/3, "a hold is lost on a full server", unwanted.Done())
		require.NoError(t, unwanted.Unlock(t.Context()))
		require.Zero(t, env.Int("EXISTS", env.Name("unwanted")))
		for _, p := range all {
			require.Empty(t, p.done, "%s returned before the release", p.Name)
			require.NoError(t, p.release(t.Context()), p.Name)
		}

		require.NoError(t, env.OnAll("CONFIG", "SET", "maxmemory", "0"))
		for _, p := range all {
			// A Multi that is handed its first member goes on to ask for the second, as a newcomer.
			if err := harness.Await(t, p.Name+" is in", p.done); err != nil {
				require.True(t, p.Is(primitives.SeveralKeys), "%s: %v", p.Name, err)
				require.ErrorContains(t, err, "OOM")
			}
		}
	})
}

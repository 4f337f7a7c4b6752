package topology_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/ronce"
	"github.com/rcoord/rcoord/rsemaphore"
)

func TestCachedReadsAreNotSentToAReplicaThatLags(t *testing.T) {
	on(t, withFailover, harness.Spec{}, func(t *testing.T, env *harness.Env) {
		for _, flavour := range []string{"cache", "no cache"} {
			c := env.ClientOn(env.NewRedis(func(option *rueidis.ClientOption) {
				option.SendToReplicas = func(cmd rueidis.Completed) bool { return cmd.IsReadOnly() }
				option.DisableCache = option.DisableCache || flavour == "no cache"
			}), quiet)
			price, stock := inSlot(env, flavour+" price"), inSlot(env, flavour+" stock")
			get := func(offered string) string {
				got, err := ronce.New[string](c, "", time.Hour).Do(t.Context(), price, func(context.Context) (string, error) { return offered, nil })
				require.NoError(t, err)
				return got
			}
			require.NoError(t, env.HealReplication())
			require.NoError(t, env.Settle())
			get("old")
			env.Do("SET", stock, "5", "EX", "600")
			require.NoError(t, env.Replicated(price))
			require.NoError(t, env.CutReplication(price))

			require.NoError(t, ronce.New[string](env.Client(quiet), "", time.Hour).Forget(t.Context(), price))
			env.Do("SET", stock, "4", "EX", "600")
			harness.Eventually(t, "the forgotten result is gone", func() bool { return get("new") == "new" })
			units, err := rsemaphore.NewCounter(c, stock).CachedAvailable(t.Context())
			require.NoError(t, err)
			require.EqualValues(t, 4, units)
		}
	})
}

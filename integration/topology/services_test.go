package topology_test

import (
	"net/url"
	"testing"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rlock"
)

func TestKvrocks(t *testing.T) {
	t.Parallel()
	// When strict, it refuses keys that a script has not declared, as Dragonfly does.
	for strict, parameter := range map[string]string{"no": "client_cache=0", "yes": "protocol=2"} {
		t.Run("strict="+strict, func(t *testing.T) {
			t.Parallel()
			env := harness.Kvrocks(t, "lua-strict-key-accessing "+strict)
			_, err := rcoord.Dial(env.URL())
			require.ErrorIs(t, err, rueidis.ErrNoCache)
			require.ErrorContains(t, err, "add protocol=2")

			prefix := rcoord.WithKeyPrefix(env.Prefix)
			a, b := dial(t, env.URL()+"?"+parameter, prefix), dial(t, env.URL()+"?"+parameter, prefix)
			releaseAll(t, parkAll(t, env, a, b, ""))
			useLock(t, env, a, b, "plain")
			useRest(t, env, a)
			useTopic(t, pubsub.New(a, "news"))
		})
	}
}

func TestEmulatedServerless(t *testing.T) {
	t.Parallel()
	env := harness.Private(t, harness.Serverless)
	at, prefix := edited(t, env.URL(), url.UserPassword("app", "pw"), "protocol", "2"), rcoord.WithKeyPrefix(env.Prefix)
	a := dial(t, at, prefix)
	useEverything(t, env, a, dial(t, at, prefix))

	_, err := pubsub.NewPattern(a, "*").Subscribe(t.Context())
	require.ErrorContains(t, err, "PSUBSCRIBE")
	err = rlock.New(dial(t, at, prefix, rcoord.WithReplicaAck(1, harness.Promptly)), "acked").TryDo(t.Context(), nothing)
	require.ErrorContains(t, err, "WAIT")
}

func TestEmulatedProxyServesWaiters(t *testing.T) {
	t.Parallel()
	env := harness.Private(t, harness.BehindProxy)
	at, prefix := env.URL()+"?protocol=2", rcoord.WithKeyPrefix(env.Prefix)
	releaseAll(t, parkAll(t, env, dial(t, at, prefix, quiet), dial(t, at, prefix, quiet), ""))
}

// Redis 6.2 leaves SELECT, ASKING and READONLY out of @connection.
func TestDocumentedUserCanSelectAndFollowASlot(t *testing.T) {
	on(t, []harness.Topology{harness.Standalone, harness.Cluster}, harness.Spec{}, func(t *testing.T, env *harness.Env) {
		asUser, prefix := documentedUser(t, env), rcoord.WithKeyPrefix(env.Prefix)
		if env.Topology == harness.Standalone {
			require.NoError(t, rlock.New(dial(t, asUser+"/1", prefix), "lock").TryDo(t.Context(), nothing))
			return
		}
		option, err := rueidis.ParseURL(asUser)
		require.NoError(t, err)
		option.SendToReplicas = func(cmd rueidis.Completed) bool { return cmd.IsReadOnly() }
		c, err := rcoord.Open(option, prefix)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, c.Close()) })
		_, hold := lock(t, rlock.New(c, "lock"))
		move, err := env.BeginMigration(env.Name("lock"))
		require.NoError(t, err)
		require.NoError(t, move.Move(env.Name("lock")))
		require.NoError(t, hold.Unlock(t.Context()))
		require.NoError(t, move.Finish())
		require.Empty(t, denials(t, env))
	})
}

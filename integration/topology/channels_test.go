package topology_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rcountdown"
)

// Channels span a server's databases.
func TestWaitersIgnoreTheSameNamesInAnotherDatabase(t *testing.T) {
	t.Parallel()
	env := alone(t)
	elsewhere := func() *rcoord.Client {
		return env.ClientOn(env.NewRedis(func(option *rueidis.ClientOption) { option.SelectDB = 1 }))
	}
	a, b := elsewhere(), elsewhere()
	all := parkAll(t, env, env.Client(), env.Client(), env.Prefix)

	releaseAll(t, parkAll(t, env, a, b, env.Prefix))
	latch := rcountdown.New(a, env.Name("latch"))
	for _, end := range []func(context.Context) error{
		func(ctx context.Context) error { return latch.Abort(ctx, "elsewhere") },
		func(ctx context.Context) error {
			_, err := latch.Delete(ctx)
			return err
		},
	} {
		set, err := latch.TrySetCount(t.Context(), 1)
		require.NoError(t, err)
		require.True(t, set)
		require.NoError(t, end(t.Context()))
	}
	atLatch := slices.IndexFunc(all, func(p parked) bool { return p.Primitive == primitives.Latch })
	harness.Never(t, 500*time.Millisecond, "the latch's wait ends", all[atLatch].done)
	releaseAll(t, all)
}

func TestPatternHearsNoChannelOfTheLibraryOrOfRedisson(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{"", "app:"} {
		t.Run("prefix "+prefix, func(t *testing.T) {
			t.Parallel()
			env := alone(t)
			a, b := env.Client(rcoord.WithKeyPrefix(prefix)), env.Client(rcoord.WithKeyPrefix(prefix))
			sub, err := pubsub.NewPattern(a, "*").Subscribe(t.Context())
			require.NoError(t, err)
			releaseAll(t, parkAll(t, env, a, b, env.Prefix))
			for _, channel := range []string{"redisson_lock__channel:{x}", "redisson_sc:{x}", "redisson_countdownlatch__channel__{x}"} {
				require.NoError(t, env.OnAll("PUBLISH", channel, "0"))
			}

			for _, topic := range []string{"news", "rcoord-news", "redisson-news"} {
				_, err = pubsub.New(b, topic).Publish(t.Context(), "hello")
				require.NoError(t, err)
				message, err := next(t, sub)
				require.NoError(t, err)
				require.Equal(t, pubsub.Message{Channel: topic, Payload: "hello"}, message)
			}
		})
	}
}

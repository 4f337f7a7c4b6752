package topology_test

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rwatch"
)

// openWhileDown returns a client that cannot reach Redis until link is healed.
func openWhileDown(t *testing.T, env *harness.Env, address string) (*rcoord.Client, *proxy.Proxy) {
	t.Helper()
	option, err := rueidis.ParseURL(address)
	require.NoError(t, err)
	link := env.Proxy()
	link.Cut()
	option.DialCtxFn = link.Dial
	_, err = rcoord.Open(option)
	require.ErrorIs(t, err, rcoord.ErrUnavailable, "unless it asks")
	c, err := rcoord.Open(option, quiet, rcoord.WithKeyPrefix(env.Prefix), rcoord.WithBackgroundConnect())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c, link
}

func TestServiceStartsWhileRedisIsDown(t *testing.T) {
	on(t, everyTopology, harness.Spec{}, func(t *testing.T, env *harness.Env) {
		c, link := openWhileDown(t, env, env.URL())
		ctx, rdb, key := t.Context(), c.Redis(), env.Lasting("data")
		b, election := rdb.B(), rleader.New(c, "office")
		leading, resign := make(chan struct{}), make(chan struct{})
		campaign := harness.Go(func() error {
			return election.Run(ctx, func(context.Context) error { close(leading); <-resign; return nil })
		})
		watched := harness.Go(func() rleader.Leader {
			for leader := range election.Watch(ctx) {
				if leader.ID != "" {
					return leader
				}
			}
			return rleader.Leader{}
		})
		require.ErrorIs(t, rlock.New(c, "lock").Do(ctx, nothing), rcoord.ErrUnavailable)
		_, err := rlock.New(c, "lock").CachedLocked(ctx)
		require.ErrorIs(t, err, rcoord.ErrUnavailable)
		_, err = rwatch.Do(ctx, c, []string{key}, func(context.Context, *rwatch.Tx) error { return nil })
		require.ErrorIs(t, err, rcoord.ErrUnavailable)
		require.ErrorIs(t, rdb.Do(ctx, b.Mget().Key("a", "b").Build()).Error(), rcoord.ErrUnavailable)
		require.ErrorIs(t, rdb.Receive(ctx, b.Subscribe().Channel(key).Build(), nil), rcoord.ErrUnavailable)
		subscribed := harness.Go(func() error {
			for {
				if s, err := pubsub.New(c, "early").Subscribe(ctx); err == nil || ctx.Err() != nil {
					return errors.Join(err, s.Close())
				}
			}
		})

		link.Heal()
		harness.Await(t, "it is elected", leading)
		require.NotEmpty(t, harness.Await(t, "Watch sees the leader", watched).ID)
		require.NoError(t, harness.Await(t, "it subscribes", subscribed))
		close(resign)
		require.NoError(t, harness.Await(t, "it resigns", campaign))
		require.Equal(t, env.Redis().Mode(), rdb.Mode())
		useEverything(t, env, c, dial(t, env.URL(), rcoord.WithKeyPrefix(env.Prefix)))

		// The client and the builder from before are still good.
		for _, result := range append(rdb.DoMulti(ctx, b.Set().Key(key).Value("1").Build(), b.Ping().Build()),
			rdb.Do(ctx, b.Incr().Key(key).Build()), rdb.DoCache(ctx, b.Mget().Key(key).Cache(), time.Second)) {
			require.NoError(t, result.Error())
		}
		require.NoError(t, rdb.Dedicated(func(conn rueidis.DedicatedClient) error { return conn.Do(ctx, b.Incr().Key(key).Build()).Error() }))
		n, err := rdb.DoMultiCache(ctx, rueidis.CT(b.Get().Key(key).Cache(), time.Second))[0].AsInt64()
		require.NoError(t, err)
		require.GreaterOrEqual(t, n, int64(2))
		require.EqualValues(t, 3, env.Int("GET", key))
		listening, stop := context.WithCancel(ctx)
		defer stop()
		confirmed := rueidis.WithOnSubscriptionHook(listening, func(rueidis.PubSubSubscription) { stop() })
		require.ErrorIs(t, rdb.Receive(confirmed, b.Subscribe().Channel(key).Build(), func(rueidis.PubSubMessage) {}), context.Canceled)
	})
}

func TestBackgroundConnectStillRefusesMistakes(t *testing.T) {
	t.Parallel()
	env := alone(t, "user app on >pw ~* &* +@all")
	_, err := rcoord.Dial("http://127.0.0.1:1", rcoord.WithBackgroundConnect())
	require.ErrorIs(t, err, rcoord.ErrInvalid)
	_, err = rcoord.Open(rueidis.ClientOption{InitAddress: []string{primaryOf(t, env, "").Addr()}, PipelineMultiplex: 99}, rcoord.WithBackgroundConnect())
	require.ErrorIs(t, err, rcoord.ErrInvalid)

	// One that shows only later is named by every call, until it is mended.
	c, link := openWhileDown(t, env, edited(t, env.URL(), url.UserPassword("app", "next")))
	link.Heal()
	harness.Eventually(t, "the error names the refusal", func() bool {
		err := rlock.New(c, "lock").TryDo(t.Context(), nothing)
		require.ErrorIs(t, err, rcoord.ErrUnavailable)
		return strings.Contains(err.Error(), "WRONGPASS")
	})
	require.NoError(t, env.OnAll("ACL", "SETUSER", "app", ">next", "-client"))
	harness.Eventually(t, "it connects, and does without caching", func() bool { return rlock.New(c, "lock").TryDo(t.Context(), nothing) == nil })
}

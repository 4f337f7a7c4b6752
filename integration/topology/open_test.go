package topology_test

import (
	"bytes"
	"log/slog"
	"net/url"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
)

func TestDialWithMutualTLSFromFiles(t *testing.T) {
	on(t, everyTopology, harness.Spec{TLS: true, Mutual: true}, func(t *testing.T, env *harness.Env) {
		trusting := edited(t, strings.Replace(env.URL(), "rediss", "redis", 1), nil, "ssl_ca_certs", env.CertFile)
		_, err := rcoord.Dial(trusting)
		require.Error(t, err, "the servers want a certificate")

		c := dial(t, edited(t, trusting, nil, "ssl_certfile", env.CertFile, "ssl_keyfile", env.KeyFile))
		require.Equal(t, rueidis.ClientMode(env.Topology), c.Redis().Mode())
		require.NoError(t, rlock.New(c, env.Name("lock")).TryDo(t.Context(), nothing))
	})
}

func TestOpenOwnsItsClient(t *testing.T) {
	t.Parallel()
	env := harness.Private(t, harness.Spec{Topology: harness.Standalone})
	option := rueidis.ClientOption{InitAddress: []string{env.Nodes()[0].Addr()}, ClientName: "opened", AlwaysRESP2: true}
	c, err := rcoord.Open(option)
	require.NoError(t, err)
	require.NoError(t, rlock.New(c, env.Name("lock")).TryDo(t.Context(), nothing))
	connected := func() bool {
		clients, err := env.Nodes()[0].Text("CLIENT", "LIST")
		require.NoError(t, err)
		return strings.Contains(clients, "name=opened")
	}
	require.True(t, connected())
	require.NoError(t, c.Close())
	harness.Eventually(t, "its connections are closed", func() bool { return !connected() })

	option.ReplicaOnly = true
	for _, bad := range []rueidis.ClientOption{{}, option} {
		_, err = rcoord.Open(bad)
		require.ErrorIs(t, err, rcoord.ErrInvalid)
	}
}

func TestDialWarnsOfAnUnknownParameter(t *testing.T) {
	t.Parallel()
	env := harness.Private(t, harness.Spec{Topology: harness.Standalone})
	var log bytes.Buffer
	dial(t, env.Nodes()[0].Addr()+"?protokol=hunter2", rcoord.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	require.Regexp(t, `^[^\n]*WARN[^\n]*parameter=protokol\n$`, log.String())
}

func TestSentinelDialledAsAServer(t *testing.T) {
	t.Parallel()
	env := harness.Private(t, harness.Spec{Topology: harness.Sentinel})
	first, second := env.Sentinels()[0].Addr(), env.Sentinels()[1].Addr()
	for _, rest := range []string{"", "/1", "?protocol=2", "?addr=" + second} {
		_, err := rcoord.Dial(first + rest)
		require.ErrorIs(t, err, rcoord.ErrInvalid, rest)
		require.ErrorContains(t, err, "is a Sentinel", rest)
	}

	// go-redis's form gives the Sentinels' credentials first.
	require.NoError(t, env.OnAll("ACL", "SETUSER", "app", "on", ">data", "~*", "allchannels", "+@all"))
	require.NoError(t, env.Sentinels()[0].Run("ACL", "SETUSER", "watcher", "on", ">watch", "allchannels", "+@all"))
	c := dial(t, edited(t, "redis://"+first+"/3/", url.UserPassword("watcher", "watch"), "master_name", "rcoord", "username", "app", "password", "data"))
	me, err := c.Redis().Do(t.Context(), c.Redis().B().ClientInfo().Build()).ToString()
	require.NoError(t, err)
	require.Regexp(t, ` db=3 .* user=app `, me)
}

func TestDialTellsNoCachingFromABusyServer(t *testing.T) {
	t.Parallel()
	env := harness.Private(t, harness.Spec{Topology: harness.Standalone, Settings: []string{"lua-time-limit 1"}})
	node := env.Nodes()[0]
	require.NoError(t, node.Run("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", "-client"))
	limited := edited(t, env.URL(), url.UserPassword("app", "pw"))
	_, err := rcoord.Dial(limited)
	require.ErrorIs(t, err, rueidis.ErrNoCache)
	require.NotErrorIs(t, err, rcoord.ErrUnavailable)
	require.ErrorContains(t, err, "add protocol=2")
	require.NoError(t, rlock.New(dial(t, limited+"?protocol=2"), env.Name("lock")).TryDo(t.Context(), nothing))

	_, err = rcoord.Open(rueidis.ClientOption{InitAddress: []string{node.Addr()}, Username: "app", Password: "pw", DisableCache: true, ClientNoEvict: true})
	require.ErrorContains(t, err, "CLIENT NO-EVICT")
	require.NotErrorIs(t, err, rueidis.ErrNoCache)

	spinning := harness.Go(func() error { return node.Run("EVAL", "while true do end", "0") })
	harness.Eventually(t, "the server is busy", func() bool { return node.Run("GET", "x") != nil })
	_, err = rcoord.Dial(env.URL())
	node.Kill()
	require.Error(t, harness.Await(t, "the script ends", spinning))
	require.ErrorIs(t, err, rcoord.ErrUnavailable)
	require.ErrorContains(t, err, "BUSY")
	require.NotErrorIs(t, err, rueidis.ErrNoCache)
	require.NotContains(t, err.Error(), "caching")
}

func TestDialToALoadingServer(t *testing.T) {
	t.Parallel()
	m := miniredis.RunT(t)
	m.Server().SetPreHook(func(c *server.Peer, command string, _ ...string) bool {
		if command != "HELLO" {
			c.WriteError("LOADING Redis is loading the dataset in memory")
		}
		return command != "HELLO"
	})
	_, err := rcoord.Dial(m.Addr())
	require.ErrorIs(t, err, rcoord.ErrUnavailable)
	require.ErrorContains(t, err, "LOADING")
	require.NotErrorIs(t, err, rueidis.ErrNoCache)
}

package goredis

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/auth"
	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rcoordgoredis"
	"github.com/rcoord/rcoord/rcoordtest"
	"github.com/rcoord/rcoord/rlock"
)

func TestMain(m *testing.M) { harness.Main(m) }

func nothing(context.Context) error { return nil }

func standalone(t *testing.T, settings ...string) (*harness.Env, string) {
	t.Helper()
	env := harness.Private(t, harness.Spec{Topology: harness.Standalone, Settings: settings})
	return env, env.Nodes()[0].Addr()
}

func closing[T interface{ Close() error }](t *testing.T, c T) T {
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func from(t *testing.T, rdb redis.UniversalClient, opts ...rcoord.Option) *rcoord.Client {
	t.Helper()
	c, err := rcoordgoredis.New(rdb, opts...)
	require.NoError(t, err)
	return closing(t, c)
}

// share checks that c's locks are where rdb's SETNX sees them, that each excludes the other, and
// that rdb sees what Exec wrote.
func share(t *testing.T, c *rcoord.Client, rdb redis.UniversalClient, name string) {
	t.Helper()
	mu, data := rlock.NewSetNX(c, name), "{"+name+"}:data"
	require.True(t, rdb.SetNX(t.Context(), name, "old code", time.Minute).Val())
	require.ErrorIs(t, mu.TryDo(t.Context(), nothing), rcoord.ErrNotAcquired)
	waiter := harness.Go(func() error {
		return mu.Do(t.Context(), func(ctx context.Context) error {
			if taken, err := rdb.SetNX(ctx, name, "old code", time.Minute).Result(); taken || err != nil {
				return errors.Join(errors.New("SETNX was not refused"), err)
			}
			_, err := rcoordgoredis.Exec(ctx, mu, func(pipe redis.Pipeliner) error { return pipe.Set(ctx, data, 7, time.Minute).Err() })
			return err
		})
	})
	require.NoError(t, rdb.Del(t.Context(), name).Err())
	require.NoError(t, harness.Await(t, "the waiter is in", waiter))
	require.Equal(t, "7", rdb.Get(t.Context(), data).Val())
}

func TestEveryTopologyWithMutualTLSAndAProvider(t *testing.T) {
	t.Parallel()
	for _, topology := range []harness.Topology{harness.Standalone, harness.Sentinel, harness.Cluster} {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			env := harness.Private(t, harness.Spec{Topology: topology, TLS: true, Mutual: true})
			require.NoError(t, env.OnAll("ACL", "SETUSER", "app", "on", ">data", "~*", "allchannels", "+@all"))
			opt := &redis.UniversalOptions{
				Addrs: []string{env.Nodes()[0].Addr()}, TLSConfig: env.TLSConfig(), DB: 3, IsClusterMode: topology == harness.Cluster, ClientName: "shop",
				CredentialsProvider: func() (string, string) { return "app", "data" },
			}
			theirs := *opt
			if topology == harness.Sentinel {
				opt.Addrs, opt.MasterName, opt.SentinelUsername, opt.SentinelPassword = nil, "rcoord", "watcher", "watch"
				for _, sentinel := range env.Sentinels() {
					require.NoError(t, sentinel.Run("ACL", "SETUSER", "watcher", "on", ">watch", "allchannels", "+@all"))
					opt.Addrs = append(opt.Addrs, sentinel.Addr())
				}
			}
			rdb := closing(t, redis.NewUniversalClient(&theirs))
			opened, err := rcoordgoredis.Open(opt)
			require.NoError(t, err)
			clients := []*rcoord.Client{closing(t, opened)}
			if topology != harness.Sentinel {
				clients = append(clients, from(t, rdb))
			}
			for _, c := range clients {
				require.Equal(t, rueidis.ClientMode(topology), c.Redis().Mode())
				require.Regexp(t, ` name=shop .* user=app `, whoAmI(t, c))
				for _, name := range []string{"a", "b", "c"} {
					share(t, c, rdb, env.Name(name))
				}
			}
		})
	}
}

// redis8 is a connection to a Redis 7 that gives its version as 8.
type redis8 struct{ net.Conn }

func (c redis8) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if _, version, ok := bytes.Cut(p[:n], []byte("$7\r\nversion\r\n$")); ok {
		if _, number, _ := bytes.Cut(version, []byte("\r\n")); bytes.HasPrefix(number, []byte("7.")) {
			number[0] = '8'
		}
	}
	return n, err
}

// From Redis 8 on rueidis asks for CLUSTER SHARDS, which gives the TLS port apart from the plain one.
func TestClusterOfRedis8WithTLS(t *testing.T) {
	t.Parallel()
	env := harness.Private(t, harness.Spec{Topology: harness.Cluster, TLS: true})
	rdb := closing(t, redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: []string{env.Nodes()[0].Addr()}, TLSConfig: env.TLSConfig(),
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := (&tls.Dialer{Config: env.TLSConfig()}).DialContext(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return redis8{conn}, nil
		},
	}))
	share(t, from(t, rdb), rdb, env.Name("lock"))
}

func whoAmI(t *testing.T, c *rcoord.Client) string {
	t.Helper()
	info, err := c.Redis().Do(t.Context(), c.Redis().B().ClientInfo().Build()).ToString()
	require.NoError(t, err)
	return info
}

// stream is a streaming provider that counts its listeners.
type stream struct {
	password  atomic.Value
	listeners atomic.Int64
}

func (s *stream) Subscribe(auth.CredentialsListener) (auth.Credentials, auth.UnsubscribeFunc, error) {
	s.listeners.Add(1)
	return auth.NewBasicCredentials("app", s.password.Load().(string)), func() error { s.listeners.Add(-1); return nil }, nil
}

func TestCredentials(t *testing.T) {
	t.Parallel()
	env, addr := standalone(t)
	require.NoError(t, env.OnAll("ACL", "SETUSER", "app", "on", ">first", "~*", "allchannels", "+@all"))
	streaming := &stream{}
	streaming.password.Store("first")
	wrong := func() (string, string) { return "app", "wrong" }
	var c *rcoord.Client
	for _, opt := range []*redis.Options{
		{Username: "app", Password: "first"},
		{CredentialsProvider: wrong, CredentialsProviderContext: func(context.Context) (string, string, error) { return "app", "first", nil }},
		{CredentialsProvider: wrong, StreamingCredentialsProvider: streaming},
	} {
		opt.Addr = addr
		c = from(t, closing(t, redis.NewClient(opt)))
		require.Contains(t, whoAmI(t, c), " user=app ")
	}

	streaming.password.Store("second")
	require.NoError(t, env.OnAll("ACL", "SETUSER", "app", "resetpass", ">second"))
	require.NoError(t, env.OnAll("CLIENT", "KILL", "USER", "app"))
	require.NoError(t, rlock.New(c, env.Name("lock")).Do(t.Context(), nothing))
	harness.Eventually(t, "no listener is left", func() bool { return streaming.listeners.Load() == 0 })

	sealed := errors.New("the vault is sealed")
	_, err := rcoordgoredis.Open(&redis.UniversalOptions{
		Addrs: []string{addr}, CredentialsProviderContext: func(context.Context) (string, string, error) { return "", "", sealed },
	})
	require.ErrorIs(t, err, sealed)
}

func TestDialerAndUnixSocket(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "sock") // A socket's path is short.
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "s")
	env, addr := standalone(t, "unixsocket "+socket)
	tunnel := func(ctx context.Context, network, to string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, strings.Replace(to, "tunnel.invalid:1", addr, 1))
	}
	for _, opt := range []*redis.UniversalOptions{{Addrs: []string{socket}}, {Addrs: []string{"tunnel.invalid:1"}, Dialer: tunnel}} {
		rdb := closing(t, redis.NewUniversalClient(opt))
		share(t, from(t, rdb), rdb, env.Name("new"))
		c, err := rcoordgoredis.Open(opt)
		require.NoError(t, err)
		share(t, closing(t, c), rdb, env.Name("open"))
	}
}

func TestServerWithoutCaching(t *testing.T) {
	t.Parallel()
	env, addr := standalone(t, "user app on >pw ~* &* +@all -client")
	rdb := closing(t, redis.NewClient(&redis.Options{Addr: addr, Username: "app", Password: "pw"}))
	share(t, from(t, rdb), rdb, env.Name("lock"))
}

func TestSharingRcoordtestsServer(t *testing.T) {
	t.Parallel()
	c := rcoordtest.New(t)
	rdb := closing(t, redis.NewClient(&redis.Options{Addr: rcoordtest.Addr(t, c)}))
	share(t, c, rdb, "lock")
	share(t, from(t, rdb), rdb, "lock")
}

func TestWhatCannotBeCarriedOver(t *testing.T) {
	t.Parallel()
	at := []string{rcoordtest.Addr(t, rcoordtest.New(t))}
	plain := closing(t, redis.NewClient(&redis.Options{Addr: at[0]}))
	for cause, rdb := range map[string]redis.UniversalClient{
		"Ring":         closing(t, redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": at[0]}})),
		"failover":     closing(t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "m", SentinelAddrs: at})),
		"ClusterSlots": closing(t, redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: "m", SentinelAddrs: at})),
		"OnConnect":    closing(t, redis.NewClient(&redis.Options{Addr: at[0], OnConnect: func(context.Context, *redis.Conn) error { return nil }})),
		"its options":  struct{ redis.UniversalClient }{plain},
	} {
		_, err := rcoordgoredis.New(rdb)
		require.ErrorIs(t, err, rcoord.ErrInvalid, cause)
		require.ErrorContains(t, err, cause)
		require.ErrorContains(t, err, "rcoordgoredis.Open")
	}
	for _, rdb := range []redis.UniversalClient{nil, (*redis.Client)(nil)} {
		_, err := rcoordgoredis.New(rdb)
		require.ErrorIs(t, err, rcoord.ErrInvalid)
	}
	_, err := rcoordgoredis.Open(nil)
	require.ErrorIs(t, err, rcoord.ErrInvalid)
	_, err = rcoordgoredis.New(plain, rcoord.WithWait(-1))
	require.ErrorIs(t, err, rcoord.ErrInvalid)
}

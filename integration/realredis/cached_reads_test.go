package realredis_test

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

func TestCachedReadsSpareRedisAndFollowChanges(t *testing.T) {
	type cached struct {
		change func(ctx context.Context, c *rcoord.Client, name string) error
		read   func(ctx context.Context, c *rcoord.Client, name string) (int64, error)
		before int64
		after  int64
	}
	for kind, tc := range map[string]cached{
		"lock": {
			func(ctx context.Context, c *rcoord.Client, name string) error {
				return refusal(rlock.New(c, name, rlock.WithFixedTTL(time.Minute)).Lock(ctx))
			},
			func(ctx context.Context, c *rcoord.Client, name string) (int64, error) {
				locked, err := rlock.New(c, name).CachedLocked(ctx)
				return map[bool]int64{true: 1}[locked], err
			}, 0, 1,
		},
		"semaphore": {
			func(ctx context.Context, c *rcoord.Client, name string) error {
				return refusal(rsemaphore.New(c, name, 5, rsemaphore.WithFixedTTL(time.Minute)).Acquire(ctx, 2))
			},
			func(ctx context.Context, c *rcoord.Client, name string) (int64, error) {
				return rsemaphore.New(c, name, 5).CachedAvailable(ctx)
			}, 5, 3,
		},
		"counter": {
			func(ctx context.Context, c *rcoord.Client, name string) error {
				return rsemaphore.NewCounter(c, name).Add(ctx, 7)
			},
			func(ctx context.Context, c *rcoord.Client, name string) (int64, error) {
				return rsemaphore.NewCounter(c, name).CachedAvailable(ctx)
			}, 0, 7,
		},
		"latch": {
			func(ctx context.Context, c *rcoord.Client, name string) error {
				return errOf(rcountdown.New(c, name).TrySetCount(ctx, 4))
			},
			func(ctx context.Context, c *rcoord.Client, name string) (int64, error) {
				return rcountdown.New(c, name).CachedCount(ctx)
			}, 0, 4,
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			reader, link := f.proxied()
			name := f.Lasting("x")
			read := func() int64 { return must(tc.read(f.ctx, reader, name))(t) }
			require.Equal(t, tc.before, read())
			require.NoError(t, tc.change(f.ctx, f.client(), name))
			harness.Within(t, harness.Promptly, "the change shows", func() bool { return read() == tc.after })
			if !f.Tracking() {
				return
			}
			// A read goes to Redis when its cache entry is new or has expired, and for as long as such a
			// read is slow. So how many do depends on time, and package virtualtime counts them.
			harness.Within(t, harness.Promptly, "a read sends no command", func() bool {
				link.ResetLog()
				require.Equal(t, tc.after, read())
				return link.Count(proxy.Touching(name)) == 0
			})
		})
	}
}

// Callers that ask for one key at the same moment share one read, and none of them may get its answer
// before the server's role is known. In virtual time both answers arrive together, which hides the order.
func TestCachedReadsThatShareAReadLeaveADeposedPrimary(t *testing.T) {
	const (
		clients = 20
		callers = 16
	)
	old := harness.Private(t, harness.Spec{Topology: harness.Standalone})
	next := harness.Private(t, harness.Spec{Topology: harness.Standalone})
	name := old.Lasting("stock")
	require.NoError(t, rsemaphore.NewCounter(old.Client(), name).Add(t.Context(), 5))
	var moved atomic.Bool
	movingAddress := func(option *rueidis.ClientOption) {
		option.DialCtxFn = func(ctx context.Context, addr string, dialer *net.Dialer, _ *tls.Config) (net.Conn, error) {
			if moved.Load() {
				addr = next.Nodes()[0].Addr()
			}
			return dialer.DialContext(ctx, "tcp", addr)
		}
	}
	var readers []*rsemaphore.Counter
	for range clients {
		stock := rsemaphore.NewCounter(old.ClientOn(old.NewRedis(smallBuffers, movingAddress)), name)
		require.NoError(t, errOf(stock.CachedAvailable(t.Context())))
		readers = append(readers, stock)
	}

	// The new primary has no units. The old one follows an address that never answers, so it keeps its five.
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	host, port, err := net.SplitHostPort(silent.Addr().String())
	require.NoError(t, err)
	require.NoError(t, old.OnAll("REPLICAOF", host, port))
	moved.Store(true)
	time.Sleep(2100 * time.Millisecond) // The cached number and the answer about the role are now too old.

	var stale atomic.Int64
	for _, stock := range readers {
		var reading sync.WaitGroup
		for range callers {
			reading.Go(func() {
				left, err := stock.CachedAvailable(t.Context())
				if err == nil && left != 0 {
					stale.Add(1)
				}
			})
		}
		reading.Wait()
	}
	require.NoError(t, old.OnAll("REPLICAOF", "NO", "ONE"))
	require.Zero(t, stale.Load(), "of %d reads, these had the old primary's number", clients*callers)
}

// Package rcoordtest is for testing code that uses rcoord, without a Redis server.
//
//	func TestSell(t *testing.T) {
//		c := rcoordtest.New(t)
//		err := rlock.New(c, "sku:42").Do(t.Context(), func(ctx context.Context) error {
//			if err := rcoordtest.Lose(ctx); err != nil {
//				t.Fatal(err)
//			}
//			return sell(ctx) // What does it do when the lock has gone?
//		})
//		...
//	}
//
// The server is miniredis, an imitation of Redis that runs in the test's process, on a loopback
// port. The client and its scripts are the real ones, and leases run on the real clock. There
// is no client-side caching, Cluster or replication, and scripts are far slower than on Redis.
package rcoordtest

import (
	"context"
	"testing"

	"github.com/redis/rueidis"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/handle"
	"github.com/rcoord/rcoord/internal/support/memredis"
)

// New returns a client on a new, empty in-memory server. Both are closed when the test ends.
// It fails the test if the server cannot start or an option is invalid.
func New(t testing.TB, opts ...rcoord.Option) *rcoord.Client {
	t.Helper()
	server, err := memredis.Start()
	if err != nil {
		t.Fatalf("rcoordtest: %v", err)
	}
	t.Cleanup(server.Close)
	err = addShardedPubSub(server.Miniredis().Server())
	if err != nil {
		t.Fatalf("rcoordtest: %v", err)
	}
	rdb, err := rueidis.NewClient(server.ClientOption())
	if err != nil {
		t.Fatalf("rcoordtest: connect to the in-memory server: %v", err)
	}
	t.Cleanup(rdb.Close)
	return newClient(t, rdb, opts)
}

// Peer returns another client on c's server, which stands for another process. It is closed
// when the test ends. It has only the given options, so repeat c's key prefix if it has one.
func Peer(t testing.TB, c *rcoord.Client, opts ...rcoord.Option) *rcoord.Client {
	t.Helper()
	if c == nil {
		t.Fatalf("rcoordtest: the client is nil")
	}
	return newClient(t, c.Redis(), opts)
}

// Addr returns the host:port of c's server, so that another client, such as go-redis's, can share it.
func Addr(t testing.TB, c *rcoord.Client) string {
	t.Helper()
	if c.Redis() != nil {
		for addr := range c.Redis().Nodes() {
			return addr
		}
	}
	t.Fatalf("rcoordtest: the client is nil, or has no server")
	return ""
}

// newClient returns a client on rdb, which is closed when the test ends.
func newClient(t testing.TB, rdb rueidis.Client, opts []rcoord.Option) *rcoord.Client {
	t.Helper()
	c, err := rcoord.New(rdb, opts...)
	if err != nil {
		t.Fatalf("rcoordtest: %v", err)
	}
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Errorf("rcoordtest: close the client: %v", err)
		}
	})
	return c
}

// Lose makes the innermost hold that held carries lose its lock or its permits, as if its lease
// had run out. When it returns nil, held has ended with a cause that matches [rcoord.ErrLost],
// the hold is gone from the server, and others can acquire.
//
// held is a ctx from Lock, Acquire or Do, or one derived from it, on any server. If it carries
// no live hold, Lose returns an error. It may be called from any goroutine.
func Lose(held context.Context) error {
	return handle.Lose(held)
}

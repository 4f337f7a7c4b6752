package topology_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
)

// swap makes two servers trade addresses, as when a name is pointed at another machine.
// Open connections stay where they are.
type swap struct {
	a, b []byte // ports
	done atomic.Bool
}

func (s *swap) apply(text []byte) {
	if !s.done.Load() {
		return
	}
	for i := range text {
		if bytes.HasPrefix(text[i:], s.a) {
			copy(text[i:], s.b)
		} else if bytes.HasPrefix(text[i:], s.b) {
			copy(text[i:], s.a)
		}
	}
}

type swapped struct {
	net.Conn
	*swap
}

func (c swapped) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.apply(p[:n])
	return n, err
}

func (s *swap) dial(ctx context.Context, addr string, d *net.Dialer, _ *tls.Config) (net.Conn, error) {
	to := []byte(addr)
	s.apply(to)
	conn, err := d.DialContext(ctx, "tcp", string(to))
	if err != nil {
		return nil, err
	}
	return swapped{conn, s}, nil
}

// A node's address can pass to its successor, and then MOVED names the address that was asked.
func TestHoldFollowsARedirectToTheSameAddress(t *testing.T) {
	t.Parallel()
	env := harness.Private(t, harness.Spec{Topology: harness.Cluster, Replicas: 1})
	name := inSlot(env, "lock")
	replicas, err := env.Replicas(name)
	require.NoError(t, err)
	port := func(n *harness.Node) []byte {
		_, p, _ := net.SplitHostPort(n.Addr())
		return []byte(":" + p)
	}
	old := primaryOf(t, env, name)
	s := &swap{a: port(old), b: port(replicas[0])}
	option := rueidis.ClientOption{InitAddress: []string{old.Addr()}, DialCtxFn: s.dial}
	rdb, err := rueidis.NewClient(option)
	require.NoError(t, err)
	t.Cleanup(rdb.Close)
	c := env.ClientOn(rdb, rcoord.WithWatchdogTTL(6*time.Second))
	_, hold := lock(t, rlock.New(c, name))
	harness.Never(t, 2500*time.Millisecond, "the hold is lost before its first renewal has given the lane a connection", hold.Done())
	require.NoError(t, env.Replicated(name))
	s.done.Store(true)
	require.NoError(t, env.Failover(name))

	harness.Never(t, 7*time.Second, "the hold is lost", hold.Done())
	require.NoError(t, hold.Unlock(t.Context()))
	require.NoError(t, rlock.New(c, inSlot(env, "other")).TryDo(t.Context(), nothing))
}

package virtualtime_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/primitives"
)

type primitive = *primitives.Primitive

// The parts of the table that many tests range over. A leader's Run behaves as none of these do,
// because it never gives up.
var (
	callable   = primitives.Every.Without(primitives.Campaigns)
	waitable   = callable.With(primitives.Waits)
	acquirable = callable.With(primitives.Takes)
	leased     = callable.With(primitives.Leased)
	withHandle = callable.With(primitives.Handle)
	// queued are leased, and have a queue in Redis.
	queued = leased.With(primitives.Queued)
	// stored has one primitive for each way of keeping a lease in Redis.
	stored   = leased.Without(primitives.Variant)
	mutexes  = primitives.With(primitives.Mutex)
	cached   = primitives.With(primitives.Cached).Without(primitives.Variant)
	limiters = primitives.With(primitives.Limiter)
)

// hold is a held ctx, with the calls that end or extend it.
type hold struct {
	context.Context
	release func(context.Context) error
	extend  func(context.Context, time.Duration) error
}

// acquire waits for p, and keeps what it takes. The hold is empty unless p is leased.
func acquire(ctx context.Context, p primitive, c *client, name string, opts ...primitives.Option) (*hold, error) {
	h, err := p.Open(c.Client, name, opts...).Lock(ctx)
	return &hold{h.Ctx, h.Unlock, h.Extend}, err
}

func startAcquire(ctx context.Context, p primitive, c *client, name string, opts ...primitives.Option) *call {
	acquiring := &call{done: make(chan struct{})}
	go func() {
		acquiring.hold, acquiring.err = acquire(ctx, p, c, name, opts...)
		acquiring.at = time.Now()
		close(acquiring.done)
	}()
	return acquiring
}

// take acquires a free name.
func (w *world) take(p primitive, c *client) *hold {
	w.Helper()
	return w.in(settled, startAcquire(w.ctx, p, c, name))
}

// queue returns an acquire that Redis has told to wait.
func (w *world) queue(p primitive, c *client) *call {
	w.Helper()
	waiting := startAcquire(w.ctx, p, c, name)
	w.notFor(settled, "the call returns", waiting.done)
	return waiting
}

// shut has c keep p's callers waiting, and returns what lets one in.
func (w *world) shut(p primitive, c *client, name string) (open func()) {
	w.Helper()
	var reopen primitives.Reopen
	shutting := start(func() (err error) {
		reopen, err = p.Shut(w.ctx, c.Client, name)
		return err
	})
	require.NoError(w, w.returns(settled, shutting))
	return func() {
		w.Helper()
		require.NoError(w, reopen(w.ctx))
	}
}

// eachLease runs test with the client's own lease, which is renewed, and with a fixed lease of ttl
// for the rows that can have one.
func eachLease(t *testing.T, rows primitives.Table, ttl time.Duration, test func(w *world, p primitive, fixed []primitives.Option)) {
	each(t, rows, func(t *testing.T, p primitive) {
		leases := []string{"renewed"}
		if p.Is(primitives.Handle) {
			leases = append(leases, "fixed")
		}
		bubbles(t, leases, func(w *world, kind string) {
			if kind == "fixed" {
				test(w, p, []primitives.Option{primitives.Fixed(ttl)})
			} else {
				test(w, p, nil)
			}
		})
	})
}

// waiters returns the number of places in the name's queue in Redis, whether their clients live or not.
func (w *world) waiters() (n int) {
	for _, key := range w.server.Keys() {
		if key.Type == "zset" && strings.HasSuffix(key.Name, "queue") {
			n += len(key.Value) / 2
		}
	}
	return n
}

func errorOf[T any](_ T, err error) error { return err }

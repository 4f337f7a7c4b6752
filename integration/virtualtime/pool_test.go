package virtualtime_test

import (
	"context"
	"crypto/tls"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/model"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/rsemaphore"
	"github.com/rcoord/rcoord/rwatch"
)

// movable is one address, which leads first to one link and then to another.
type movable struct{ to atomic.Pointer[virtual.Link] }

// behind returns a client that reaches the world's server by way of a movable address.
func (w *world) behind(address *movable, tweak func(*rueidis.ClientOption), opts ...rcoord.Option) *client {
	w.Helper()
	link := w.server.NewLink()
	address.to.Store(link)
	return w.clientOn(link, w.redis(link, func(o *rueidis.ClientOption) {
		o.DialCtxFn = func(ctx context.Context, addr string, d *net.Dialer, config *tls.Config) (net.Conn, error) {
			return address.to.Load().Option().DialCtxFn(ctx, addr, d, config)
		}
		tweak(o)
	}), opts...)
}

// fillPool runs n transactions at once, which leave as many idle connections in rueidis's pool.
func (w *world) fillPool(c *client, n int) {
	w.Helper()
	var calls []*call
	for i := range n {
		calls = append(calls, start(func() error {
			return errorOf(rwatch.Do(w.ctx, c.Client, []string{strconv.Itoa(i)}, func(context.Context, *rwatch.Tx) error {
				time.Sleep(10 * ms)
				return nil
			}))
		}))
	}
	for _, transaction := range calls {
		require.NoError(w, w.returns(settled, transaction))
	}
}

func TestSilentPrimaryIsLeftWithin3sWhateverIsInThePool(t *testing.T) {
	bubbles(t, []int{0, 4, 16}, func(w *world, idle int) {
		var address movable
		c := w.behind(&address, func(*rueidis.ClientOption) {})
		require.NoError(w, w.take(primitives.Lock, c).release(w.ctx))
		w.fillPool(c, idle)
		c.BlackHole()
		address.to.Store(w.server.NewLink())
		w.in(3*time.Second, startAcquire(w.ctx, primitives.Lock, c, name))
	})
}

func TestDeposedPrimaryIsLeftWithin2sWhateverIsInThePool(t *testing.T) {
	bubbles(t, []int{0, 64}, func(w *world, idle int) {
		var address movable
		c := w.behind(&address, func(*rueidis.ClientOption) {})
		require.NoError(w, w.take(primitives.Lock, c).release(w.ctx))
		w.fillPool(c, idle)
		promoted := virtual.NewServer()
		defer promoted.Close()
		w.server.With(func(r *model.Redis) { r.Refuse = model.ReadOnly })
		address.to.Store(promoted.NewLink())
		w.in(2*time.Second, startAcquire(w.ctx, primitives.Lock, c, name))
	})
}

// A pool that has one connection for the subscriber and one for a transaction.
func TestTransactionRunsInAPoolOfTwo(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.behind(&movable{}, func(o *rueidis.ClientOption) { o.BlockingPoolSize = 2 })
		h := w.take(primitives.Lock, c)
		time.Sleep(time.Second)
		require.NoError(w, h.release(w.ctx))
		require.NoError(w, w.returns(time.Second, start(func() error {
			return errorOf(rwatch.Do(w.ctx, c.Client, []string{name}, func(context.Context, *rwatch.Tx) error { return nil }))
		})))
	})
}

// The application's command shares a dial that a pipeline began.
func TestSlowDialIsNotCancelledUnderTheApplicationsCommand(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.connectWith(func(o *rueidis.ClientOption) { o.Dialer.Timeout, o.PipelineMultiplex = 30*time.Second, -1 })
		rdb := c.Redis()
		set := func() error { return rdb.Do(w.ctx, rdb.B().Set().Key("app").Value("1").Build()).Error() }
		c.Kill()
		require.Error(w, set())
		c.BlackHole()
		start(func() error { return rsemaphore.NewCounter(c.Client, name).Add(w.ctx, 5) })
		time.Sleep(time.Second)
		setting := start(set)
		time.Sleep(12 * time.Second)
		c.Heal()
		require.NoError(w, w.returns(time.Second, setting))
	})
}

// A renewal keeps its whole pipeline wanted, and with it the second copy of an Add.
func TestCopyBesideARenewalDoesNotRunLater(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.connectWith(func(o *rueidis.ClientOption) {
			o.BlockingPoolSize, o.DisableAutoPipelining, o.DisableCache = 1, true, true
		},
			rcoord.WithWatchdogTTL(10*time.Minute))
		rdb := c.Redis()
		w.in(settled, startAcquire(w.ctx, primitives.Lock, c, "held"))
		// The stream keeps the only connection for ordinary commands until it is read.
		stream := rdb.DoStream(w.ctx, rdb.B().Get().Key("app").Build())
		go func() {
			_, release := rdb.Dedicate()
			<-w.ctx.Done()
			release()
		}()
		time.Sleep(ms)
		// The lane's connection breaks under a renewal and an Add that has run.
		c.SetLatency(5*ms, 5*ms)
		for len(c.Requests(virtual.Script("held"))) == 0 {
			time.Sleep(ms)
		}
		renewed := time.Now()
		for time.Sleep(time.Second); len(c.Requests(virtual.Script("held"))) == 0; {
			time.Sleep(ms)
		}
		time.Sleep(time.Since(renewed) - 50*ms)
		c.Trap(virtual.DropReply, virtual.Script(name))
		err := rsemaphore.NewCounter(c.Client, name).Add(w.ctx, 5)
		require.Equal(w, "5", w.text(name))
		time.Sleep(3 * time.Minute)
		_, _ = stream.WriteTo(c)
		time.Sleep(time.Second)
		require.Equal(w, "5", w.text(name), "Add returned %v", err)
	})
}

type staleness struct{ replicas, idle int }

// The server is up the whole time. Only the connections that the client had are gone.
func TestCallsAreServedAfterConnectionsAreResetWhateverIsInThePool(t *testing.T) {
	bubbles(t, []staleness{{0, 0}, {0, 32}, {1, 0}, {1, 8}, {1, 32}}, func(w *world, s staleness) {
		w.server.SetReplicas(s.replicas)
		c := w.inUse(byInfo)
		w.fillPool(c, s.idle)
		c.Kill()
		stock := rsemaphore.NewCounter(c.Client, name)
		for i := range 20 {
			assert.NoError(w, w.returns(4*time.Second, w.tryLock(c, strconv.Itoa(i))), "lock %d", i)
			assert.NoError(w, stock.Add(w.ctx, 1), "add %d", i)
			time.Sleep(50 * ms)
		}
	})
}

package virtualtime_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/rsemaphore"
)

func isWait(args []string) bool { return args[0] == "WAIT" }

// silenceWait has the connection that carries another name's acquire go silent. New connections work.
func (w *world) silenceWait(c *client, other string) {
	trap := c.Trap(virtual.HoldRequest, isWait)
	startAcquire(w.ctx, primitives.Lock, c, other)
	w.within(time.Second, "the WAIT leaves", trap.Sprung())
}

// jam does the same, and fills the lane's other place on that connection.
func (w *world) jam(c *client) {
	w.silenceWait(c, "first")
	startAcquire(w.ctx, primitives.Lock, c, "second")
	time.Sleep(promptly)
}

// sentinel makes a client look like one under Sentinel.
type sentinel struct {
	rueidis.Client
	nodes atomic.Pointer[[]string]
}

func (*sentinel) Mode() rueidis.ClientMode { return rueidis.ClientModeSentinel }

func (s *sentinel) Nodes() map[string]rueidis.Client {
	nodes := map[string]rueidis.Client{}
	for _, addr := range *s.nodes.Load() {
		nodes[addr] = s.Client
	}
	return nodes
}

func (w *world) underSentinel(nodes []string, pipelining bool, opts ...rcoord.Option) (*client, *sentinel) {
	link := w.server.NewLink()
	s := &sentinel{Client: w.redis(link, func(o *rueidis.ClientOption) { o.DisableAutoPipelining = !pipelining })}
	s.nodes.Store(&nodes)
	return w.clientOn(link, s, opts...), s
}

func TestShortLeaseIsRenewedPastASilentWait(t *testing.T) {
	bubbles(t, []time.Duration{500 * ms, time.Second, 1500 * ms, 3 * time.Second}, func(w *world, ttl time.Duration) {
		w.server.SetReplicas(1)
		c := w.client(rcoord.WithReplicaAck(1, 100*ms), rcoord.WithWatchdogTTL(ttl))
		h := w.take(primitives.Lock, c)
		time.Sleep(ttl / 4)
		w.jam(c)
		w.notFor(5*ttl, "the hold ends", h.Done())
	})
}

// With SendToReplicas rueidis names two nodes, and the lane has no connection of its own.
func TestSilentWaitsOnPooledConnectionsDoNotStopTheRest(t *testing.T) {
	bubbles(t, []bool{true, false}, func(w *world, pipelining bool) {
		w.server.SetReplicas(1)
		c, _ := w.underSentinel([]string{"primary", "replica"}, pipelining, rcoord.WithReplicaAck(1, 100*ms))
		h := w.take(primitives.Lock, c)
		w.silenceWait(c, "first")
		w.in(settled, startAcquire(w.ctx, primitives.Lock, c, "at once"))
		w.silenceWait(c, "second")
		w.notFor(2*lease, "the hold ends", h.Done())
		w.in(settled, startAcquire(w.ctx, primitives.Lock, c, "later"))
	})
}

func TestSentinelsSwitchIsFollowedWhileAWaitIsOut(t *testing.T) {
	bubble(t, func(w *world) {
		w.server.SetReplicas(1)
		c, s := w.underSentinel([]string{"old"}, true, rcoord.WithReplicaAck(1, 2*time.Second), rcoord.WithWatchdogTTL(3*time.Second))
		h := w.take(primitives.Lock, c)
		time.Sleep(850 * ms)
		w.jam(c)
		s.nodes.Store(&[]string{"new"})
		w.notFor(10*time.Second, "the hold ends", h.Done())
	})
}

// The pool has room for just what docs/operations.md lists, so no other connection can be tried first.
func TestSilentWaitIsLeftThoughThePoolIsFull(t *testing.T) {
	bubble(t, func(w *world) {
		w.server.SetReplicas(1)
		c := w.connectWith(func(o *rueidis.ClientOption) { o.BlockingPoolSize = 3 }, rcoord.WithReplicaAck(1, 100*ms))
		h := w.take(primitives.Lock, c)
		time.Sleep(time.Second)
		w.silenceWait(c, "other")
		w.notFor(2*lease, "the hold ends", h.Done())
		w.in(settled, startAcquire(w.ctx, primitives.Lock, c, "later"))
	})
}

// The lane gets the first connection that is free, and sends the call again on that.
func TestCopyThatWaitedForThePoolDoesNotRunLater(t *testing.T) {
	bubble(t, func(w *world) {
		w.server.SetReplicas(1)
		c := w.connectWith(func(o *rueidis.ClientOption) { o.BlockingPoolSize = 2 }, rcoord.WithReplicaAck(1, 100*ms))
		_, late := c.Redis().Dedicate()
		_, soon := c.Redis().Dedicate()
		adding := start(func() error { return rsemaphore.NewCounter(c.Client, name).Add(w.ctx, 5) })
		time.Sleep(500 * ms)
		soon()
		require.NoError(w, w.returns(4*time.Second, adding))
		time.Sleep(10 * time.Minute)
		late()
		time.Sleep(5 * time.Second)
		require.Equal(w, "5", w.text(name))
	})
}

// WithReplicaAck takes a timeout of up to an hour. One reply is lost, and nothing else goes wrong.
func TestLongAckTimeoutAddsOnce(t *testing.T) {
	bubbles(t, []time.Duration{time.Minute, 2 * time.Minute, time.Hour}, func(w *world, timeout time.Duration) {
		w.server.SetReplicas(1)
		c := w.client(rcoord.WithReplicaAck(1, timeout))
		c.Trap(virtual.MuteReply, virtual.Script(name))
		err := rsemaphore.NewCounter(c.Client, name).Add(w.ctx, 5)
		require.Equal(w, "5", w.text(name), "Add returned %v", err)
	})
}

// Under Sentinel with SendToReplicas, the renewal's own pooled connection goes silent. Others work.
func TestLeaseOf20sOutlastsASilentPooledConnection(t *testing.T) {
	bubbles(t, []time.Duration{20 * time.Second, lease}, func(w *world, ttl time.Duration) {
		w.server.SetReplicas(1)
		c, _ := w.underSentinel([]string{"primary", "replica"}, true, rcoord.WithReplicaAck(1, 100*ms), rcoord.WithWatchdogTTL(ttl))
		h := w.take(primitives.Lock, c)
		c.Trap(virtual.HoldRequest, isWait)
		w.notFor(3*ttl, "the hold ends", h.Done())
	})
}

// Each hold alone would be kept: a round trip takes less than half a lease.
func TestAcknowledgedRenewalsOverlapOnASlowLink(t *testing.T) {
	bubbles(t, []time.Duration{900 * ms, 1000 * ms, 1100 * ms, 1200 * ms, 1300 * ms}, func(w *world, trip time.Duration) {
		w.server.SetReplicas(1)
		c := w.client(rcoord.WithReplicaAck(1, 100*ms), rcoord.WithWatchdogTTL(3*time.Second))
		a := w.in(settled, startAcquire(w.ctx, primitives.Lock, c, "a"))
		time.Sleep(400 * ms)
		b := w.in(settled, startAcquire(w.ctx, primitives.Lock, c, "b"))
		for way := virtual.Latency; way <= trip/2; way += 5 * ms { // Gradually, so that the change itself costs nothing.
			c.SetLatency(way, way)
			time.Sleep(time.Second)
		}
		time.Sleep(time.Minute)
		require.NoError(w, context.Cause(a))
		require.NoError(w, context.Cause(b))
	})
}

// The second copies leave in time, and must not then sit in Redis behind another pipeline's WAIT.
func TestCopyBehindALongWaitAddsOnce(t *testing.T) {
	bubbles(t, []time.Duration{time.Minute, 3 * time.Minute}, func(w *world, timeout time.Duration) {
		w.server.SetReplicas(1)
		c := w.client(rcoord.WithReplicaAck(1, timeout))
		add := func(name string) { start(func() error { return rsemaphore.NewCounter(c.Client, name).Add(w.ctx, 5) }) }
		add("warm")
		time.Sleep(time.Second)
		c.SetLatency(ms, 100*ms)
		add("first")
		time.Sleep(ms)
		add("second")
		time.Sleep(ms)
		for i := range 300 {
			add(strconv.Itoa(i))
		}
		time.Sleep(150 * ms)
		c.SetLatency(ms, ms)
		w.server.SetReplicas(0)
		c.Kill()
		time.Sleep(3 * timeout)
		counts := map[string]int{}
		for i := range 300 {
			counts[w.text(strconv.Itoa(i))]++
		}
		require.Equal(w, map[string]int{"5": 300}, counts)
	})
}

// The connection is never silent for longer than one WAIT.
func TestSecondWaitGetsItsTimeout(t *testing.T) {
	bubble(t, func(w *world) {
		w.server.SetReplicas(1)
		c := w.client(rcoord.WithReplicaAck(1, 20*time.Second))
		require.NoError(w, rsemaphore.NewCounter(c.Client, "other").Add(w.ctx, 1))
		w.server.SetReplicas(0)
		start(func() error { return rsemaphore.NewCounter(c.Client, "other").Add(w.ctx, 1) })
		time.Sleep(10 * ms)
		began := time.Now()
		err := rsemaphore.NewCounter(c.Client, name).Add(w.ctx, 5)
		require.ErrorContains(w, err, "replicas", "after %v", time.Since(began))
	})
}

// There are permits for all, and Redis answers every request within 200 ms. The joins go 128 at a time,
// so some are granted just before their overtime ends, and others after.
func TestGrantAtTheEndOfItsOvertimeIsConfirmed(t *testing.T) {
	bubble(t, func(w *world) {
		w.server.SetReplicas(1)
		c := w.client(rcoord.WithReplicaAck(1, 50*ms), rcoord.WithWait(150*ms))
		s := rsemaphore.New(c.Client, name, 10000)
		require.NoError(w, s.Do(w.ctx, 1, nothing))
		c.SetLatency(100*ms, 100*ms)
		var calls []*call
		for range 900 {
			calls = append(calls, start(func() error { _, _, err := s.Acquire(w.ctx, 1); return err }))
		}
		outcomes := map[string]int{}
		var failure error
		for began, i := time.Now(), 0; i < len(calls); i++ {
			outcome := "in"
			if err := w.returns(time.Minute, calls[i]); err != nil {
				outcome, failure = "failed", err
			}
			outcomes[calls[i].at.Sub(began).String()+" "+outcome]++
		}
		require.NoError(w, failure, "%v", outcomes)
	})
}

package virtualtime_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rlock"
)

func TestCloseLetsAReleaseOnItsWayFinish(t *testing.T) {
	bubbles(t, ownerships, func(w *world, o ownership) {
		c := w.clientThat(o)
		held := w.take(primitives.Lock, c)
		c.SetLatency(300*ms, 300*ms)
		releasing := start(func() error { return held.release(w.ctx) })
		time.Sleep(ms)
		require.NoError(w, c.Close())
		require.Zero(w, w.left(name))
		require.NoError(w, w.returns(0, releasing))
	})
}

func TestUnlockAfterClose(t *testing.T) {
	each(t, leased, func(t *testing.T, p primitive) {
		bubbles(t, ownerships, func(w *world, o ownership) {
			c := w.clientThat(o)
			held := w.take(p, c)
			rival := w.queue(p.Rival(), w.client())
			require.NoError(w, c.Close())
			w.notFor(5*time.Second, "the rival is in", rival.done)
			require.NoError(w, held.release(w.ctx))
			w.in(100*ms, rival)
			if time.Sleep(time.Second); o == "owned" {
				require.Zero(w, c.Connections())
			}
		})
	})
}

// The second release leaves while Close waits for the first, and is answered after that wait is over.
func TestCloseLetsAReleaseThatIsOnItsWayFinish(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		var holds []*hold
		for _, name := range []string{"first", "second", "third"} {
			holds = append(holds, w.in(settled, startAcquire(w.ctx, primitives.Lock, c, name)))
		}
		c.SetLatency(virtual.Latency, 600*ms)
		var releases []*call
		for i, h := range holds {
			releases = append(releases, start(func() error { return h.release(w.ctx) }))
			if time.Sleep(ms); i == 0 {
				start(c.Close)
			}
			time.Sleep(550 * ms)
		}
		for _, r := range releases {
			require.NoError(w, w.returns(4*time.Second, r))
		}
	})
}

// Close wakes the holders, and their releases race with its closing of the connection.
func TestDoThatCloseHasEndedReportsNoDoubt(t *testing.T) {
	bubble(t, func(w *world) {
		for range 30 {
			c := w.client()
			var calls []*call
			for _, name := range []string{"a", "b", "c", "d", "e", "f", "g", "h"} {
				calls = append(calls, start(func() error {
					return rlock.New(c.Client, name).Do(w.ctx, func(held context.Context) error {
						<-held.Done()
						return nil
					})
				}))
			}
			time.Sleep(settled)
			require.NoError(w, c.Close())
			for _, doing := range calls {
				require.NoError(w, w.returns(closing, doing))
			}
		}
	})
}

func TestCloseFailsWaitersPromptlyAndFreesNoLock(t *testing.T) {
	bubbles(t, leased, func(w *world, p primitive) {
		c := w.client()
		h, waiting := w.take(p, c), w.queue(p.Rival(), c)
		require.NoError(w, w.returns(promptly, start(c.Close)))
		require.ErrorIs(w, w.returns(0, waiting), rcoord.ErrClosed)
		require.ErrorIs(w, context.Cause(h), rcoord.ErrClosed)
		require.Zero(w, w.waiters())
		require.Greater(w, w.left(name), lease-time.Second)
	})
}

// rueidis's Close overlooks a connection that it is still dialling.
func TestCloseLeavesNoConnectionThatWasBeingDialled(t *testing.T) {
	bubbles(t, []time.Duration{10 * ms, 3 * time.Second, 4500 * ms}, func(w *world, dial time.Duration) {
		link := w.server.NewLink()
		c := w.open(link, link.Option())
		link.Kill()
		link.BlackHole()
		start(func() error { return c.Redis().Do(w.ctx, c.Redis().B().Get().Key(name).Build()).Error() })
		time.Sleep(settled)
		require.NoError(w, c.Close())
		time.Sleep(dial)
		link.Heal()
		time.Sleep(16*time.Second + promptly - dial)
		require.Zero(w, link.Connections())
	})
}

func TestCloseReturnsWithin3sOnASilentLink(t *testing.T) {
	each(t, waitable, func(t *testing.T, p primitive) {
		bubbles(t, []time.Duration{0, 2 * time.Second, 12 * time.Second}, func(w *world, silence time.Duration) {
			c := w.client()
			w.in(settled, startAcquire(w.ctx, primitives.Lock, c, "held"))
			w.shut(p, w.client(), name)
			waiting := w.queue(p, c)
			c.BlackHole()
			time.Sleep(silence)
			start(func() error { return operations[0].run(w.ctx, c.Client) })
			time.Sleep(promptly)
			require.NoError(w, w.returns(3*time.Second, start(c.Close)))
			require.ErrorIs(w, w.returns(0, waiting), rcoord.ErrClosed)
		})
	})
}

// rueidis waits for the server when a pipelined connection goes back to its pool.
func TestCloseReturnsWithin3sOnASilentLinkWhateverIsInUse(t *testing.T) {
	each(t, []string{"acknowledged hold", "subscription", "full queue"}, func(t *testing.T, use string) {
		bubbles(t, []time.Duration{0, 1200 * ms, 6 * time.Second, 12 * time.Second}, func(w *world, silence time.Duration) {
			w.server.SetReplicas(1)
			var opts []rcoord.Option
			if use == "acknowledged hold" {
				opts = append(opts, rcoord.WithReplicaAck(1, time.Second))
			}
			c := w.client(append(opts, rcoord.WithWatchdogTTL(3*time.Second))...)
			w.take(primitives.Lock, c)
			w.queue(primitives.Fair, c)
			if use == "subscription" {
				require.NoError(w, errorOf(pubsub.New(c.Client, "topic").Subscribe(w.ctx)))
			}
			time.Sleep(time.Second)
			if c.BlackHole(); use == "full queue" {
				w.flood(c)
			}
			time.Sleep(silence)
			require.NoError(w, w.returns(3*time.Second, start(c.Close)))
		})
	})
}

func TestCloseReturnsWithin3sOnASilentLinkWithEverythingInUse(t *testing.T) {
	each(t, ownerships, func(t *testing.T, o ownership) {
		bubbles(t, []time.Duration{0, 2500 * ms}, func(w *world, silence time.Duration) { // By then it is dialling again.
			other, c := w.client(), w.clientThat(o, rcoord.WithWatchdogTTL(3*time.Second))
			for _, p := range leased {
				w.in(settled, startAcquire(w.ctx, p, c, "held "+p.Name))
			}
			var waiters []*call
			for _, p := range waitable {
				w.shut(p, other, p.Name)
				waiting := startAcquire(w.ctx, p, c, p.Name)
				w.notFor(settled, "the call returns", waiting.done)
				waiters = append(waiters, waiting)
			}
			require.NoError(w, errorOf(pubsub.New(c.Client, "topic").Subscribe(w.ctx)))

			c.BlackHole()
			time.Sleep(silence)
			require.NoError(w, w.returns(3*time.Second, start(c.Close)))
			for _, waiting := range waiters {
				require.ErrorIs(w, w.returns(0, waiting), rcoord.ErrClosed)
			}
		})
	})
}

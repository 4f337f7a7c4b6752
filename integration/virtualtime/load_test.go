package virtualtime_test

import (
	"bytes"
	"context"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rsemaphore"
)

// goroutines counts those of the caller's bubble. It stops the process meanwhile.
func goroutines() int {
	stacks := make([]byte, 1<<20+4096*runtime.NumGoroutine())
	stacks = stacks[:runtime.Stack(stacks, true)]
	header, _, _ := bytes.Cut(stacks, []byte("\n"))
	_, id, found := strings.Cut(string(header), "synctest bubble ")
	if !found {
		panic("no bubble in " + string(header))
	}
	return bytes.Count(stacks, []byte("synctest bubble "+id))
}

func TestThousandsOfHoldsRideOutA10sStall(t *testing.T) {
	bubble(t, func(w *world) {
		c, holds := w.client(), make([]*hold, 3000)
		for i := range holds {
			var err error
			holds[i], err = stored[i%len(stored)].acquire(w.ctx, c, name+strconv.Itoa(i), 0)
			require.NoError(w, err)
		}
		// Every renewal falls due in the stall.
		time.Sleep(lease/3 - 5*time.Second)
		w.server.Stall(10 * time.Second)
		for range 6 {
			time.Sleep(2 * time.Second)
			require.Less(w, goroutines(), 500)
		}
		time.Sleep(lease - 10*time.Second) // Past the end of every first lease.
		for i, h := range holds {
			require.NoError(w, context.Cause(h), "hold %d", i)
		}
		require.LessOrEqual(w, c.logged.Load(), int64(10), "lines logged")
	})
}

func TestSlowRepliesLoseNoHold(t *testing.T) {
	each(t, stored, func(t *testing.T, p primitive) {
		bubbles(t, []time.Duration{1700 * ms, 5 * time.Second}, func(w *world, delay time.Duration) {
			c := w.client()
			h := w.take(p, c)
			time.Sleep(time.Second)
			c.SetLatency(virtual.Latency, delay)
			w.notFor(4*lease, "the hold ends", h.Done())
		})
	})
}

func TestHoldHasOneRenewalInFlight(t *testing.T) {
	bubbles(t, []primitive{lock, reader, semaphore, setNX}, func(w *world, p primitive) {
		c := w.client()
		h := w.take(p, c)
		time.Sleep(lease / 2) // The script is loaded by then.
		c.SetLatency(virtual.Latency, 1200*ms)
		c.Requests(virtual.Script(name))
		w.notFor(2*lease, "the hold ends", h.Done())
		renewals := c.Requests(virtual.Script(name))
		require.NotEmpty(w, renewals)
		for i, next := range renewals[1:] {
			require.Greater(w, next.Sent.Sub(renewals[i].Sent), 1200*ms, "sent before the last was answered")
		}
	})
}

func TestSilenceStartsFewFurtherRenewals(t *testing.T) {
	bubbles(t, stored, func(w *world, p primitive) {
		c := w.client()
		h := w.take(p, c)
		time.Sleep(lease / 2)
		// New connections work, so every attempt is seen, and none is answered.
		for range 100 {
			c.Trap(virtual.HoldRequest, virtual.Script(name))
		}
		c.Requests(virtual.Script(name))
		w.requireLostInTime(h, lease)
		attempts := len(c.Requests(virtual.Script(name)))
		require.GreaterOrEqual(w, attempts, 2, "no other connection was tried")
		require.LessOrEqual(w, attempts, 8, "in the 20 s from the first attempt to the loss")
	})
}

func TestCloseReturnsWithin3sOnASilentLink(t *testing.T) {
	each(t, waitable, func(t *testing.T, p primitive) {
		bubbles(t, []time.Duration{0, 2 * time.Second, 12 * time.Second}, func(w *world, silence time.Duration) {
			c := w.client()
			w.in(settled, lock.start(w.ctx, c, "held", 0))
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
			w.take(lock, c)
			w.queue(fair, c)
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
				w.in(settled, p.start(w.ctx, c, "held "+string(p), 0))
			}
			var waiters []*call
			for _, p := range waitable {
				w.shut(p, other, string(p))
				waiting := p.start(w.ctx, c, string(p), 0)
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

// flood fills the queues of a silent link's shared connections with the application's commands.
func (w *world) flood(c *client) {
	for range 1000 {
		go c.Redis().Do(w.ctx, c.Redis().B().Incr().Key("theirs").Build())
	}
	time.Sleep(promptly)
}

func TestCallsKeepTheirLimitsWhenRueidissQueueIsFull(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client(rcoord.WithWait(500 * ms))
		h := w.take(lock, c)
		require.NoError(w, c.Redis().Do(w.ctx, c.Redis().B().Ping().Build()).Error())
		c.BlackHole()
		w.flood(c)
		releasing, began := start(func() error { return h.release(w.ctx) }), time.Now()
		require.ErrorIs(w, w.returns(1500*ms, lock.start(w.ctx, c, "other", 0)), rcoord.ErrUnavailable)
		require.ErrorIs(w, w.returns(4*time.Second-time.Since(began), releasing), rcoord.ErrUnavailable)
	})
}

// silences are how long a link has been silent: the connections are open, or are being dialled again.
var silences = []time.Duration{0, 5 * time.Second, 12 * time.Second}

func TestWithWaitOf500msReturnsWithin1500msOnASilentLink(t *testing.T) {
	each(t, acquirable, func(t *testing.T, p primitive) {
		bubbles(t, silences, func(w *world, silence time.Duration) {
			c := w.client(rcoord.WithWait(500 * ms))
			w.in(settled, lock.start(w.ctx, c, "held", 0))
			c.BlackHole()
			time.Sleep(silence)
			require.ErrorIs(w, w.returns(1500*ms, p.start(w.ctx, c, name, 0)), rcoord.ErrUnavailable)
		})
	})
}

func TestUnlockReturnsWithin4sOnASilentLink(t *testing.T) {
	each(t, leased, func(t *testing.T, p primitive) {
		bubbles(t, silences, func(w *world, silence time.Duration) {
			c := w.client()
			h := w.take(p, c)
			c.BlackHole()
			time.Sleep(silence)
			require.ErrorIs(w, w.returns(4*time.Second, start(func() error { return h.release(w.ctx) })), rcoord.ErrUnavailable)
		})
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

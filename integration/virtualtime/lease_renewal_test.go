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
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/virtual"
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
		rows := stored.With(primitives.Handle) // Any other hold needs a goroutine, and this test counts them.
		for i := range holds {
			var err error
			holds[i], err = acquire(w.ctx, rows[i%len(rows)], c, name+strconv.Itoa(i))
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
	bubbles(t, stored, func(w *world, p primitive) {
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

// afterRenewal returns the moment that c sends its next script.
func (w *world) afterRenewal(c *client) {
	w.Helper()
	c.Requests(virtual.Script(name))
	for deadline := time.Now().Add(lease); len(c.Requests(virtual.Script(name))) == 0; time.Sleep(5 * ms) {
		require.True(w, time.Now().Before(deadline), "no renewal")
	}
}

func TestDefaultLeaseIs30sAndIsRenewedEveryThird(t *testing.T) {
	bubbles(t, leased, func(w *world, p primitive) {
		c := w.client()
		h := w.take(p, c)
		require.InDelta(w, lease, w.left(name), float64(promptly))
		time.Sleep(lease / 2) // The script is loaded by then.
		c.Requests(virtual.Script(name))
		w.notFor(4*lease, "the hold ends", h.Done())
		renewals := c.Requests(virtual.Script(name))
		require.GreaterOrEqual(w, len(renewals), 11)
		for i, next := range renewals[1:] {
			period := next.Sent.Sub(renewals[i].Sent)
			if p == primitives.Timestamp && period < 100*ms {
				continue // A renewal changes the value, which has the holder check its hold.
			}
			require.LessOrEqual(w, period, lease/3+promptly)
			require.GreaterOrEqual(w, period, lease/3*9/10-100*ms, "jitter is a tenth at most")
		}
	})
}

func TestHoldSurvivesAnOutageOfTwoThirdsOfItsLeaseLessASecond(t *testing.T) {
	each(t, stored, func(t *testing.T, p primitive) {
		each(t, outages, func(t *testing.T, o outage) {
			bubbles(t, []time.Duration{6 * time.Second, lease}, func(w *world, ttl time.Duration) {
				c := w.client(rcoord.WithWatchdogTTL(ttl))
				h := w.take(p, c)
				// The worst moment is just before a renewal.
				for _, since := range []time.Duration{ttl/3 - promptly, ttl/3*9/10 - promptly, promptly} {
					w.afterRenewal(c)
					time.Sleep(since)
					end := w.begin(o, c)
					w.notFor(2*ttl/3-time.Second, "the hold ends in the outage", h.Done())
					end()
					w.notFor(ttl, "the hold ends after the outage", h.Done())
				}
				require.NoError(w, h.release(w.ctx))
			})
		})
	})
}

func TestHandedOverLeaseIsRaisedAfter50ms(t *testing.T) {
	eachLease(t, queued, lease, func(w *world, p primitive, fixed []primitives.Option) {
		open := w.shut(p, w.client(), name)
		waiting := startAcquire(w.ctx, p, w.client(), name, fixed...)
		time.Sleep(settled)
		open()
		w.in(promptly, waiting)
		if fixed == nil { // A fixed lease may be raised before the call returns.
			require.LessOrEqual(w, w.left(name), 3*time.Second)
		}
		time.Sleep(50*ms + promptly)
		require.Greater(w, w.left(name), lease-100*ms)
	})
}

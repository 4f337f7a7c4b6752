package virtualtime_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/model"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
	"github.com/rcoord/rcoord/rwatch"
)

// The minute runs from when the copy was sent, which is later than when the first one ran.
func TestResendThatIsDelayedByUpToAMinuteHasNoEffect(t *testing.T) {
	each(t, writes, func(t *testing.T, x write) {
		bubbles(t, []time.Duration{59300 * ms, time.Minute - ms}, func(w *world, delay time.Duration) {
			c := w.client()
			run := x.prepare(w, c)
			first := c.Trap(virtual.MuteReply, virtual.Script(name))
			resend := c.Trap(virtual.HoldRequest, virtual.Script(name))
			start(run)
			first.Request()
			time.Sleep(1400 * ms)
			c.Kill()
			w.within(2*time.Second, "the request is sent again", resend.Sprung())
			c.Cut()
			require.Equal(w, "9", w.text(x.key))
			w.deliverAfter(delay, resend)
			require.Equal(w, "9", w.text(x.key))
		})
	})
}

func TestFailedCounterAcquireTakesNothingLater(t *testing.T) {
	bubbles(t, []time.Duration{65 * time.Second, 10 * time.Minute}, func(w *world, length time.Duration) {
		c, other := w.client(), w.client()
		first := w.queue(counter, other) // It keeps the queue alive.
		ctx, cancel := context.WithCancel(w.ctx)
		failing := start(func() error { return rsemaphore.NewCounter(c.Client, name).Acquire(ctx, 40) })
		w.notFor(settled, "the call returns", failing.done)
		c.Cut()
		cancel()
		require.ErrorIs(w, w.returns(4*time.Second, failing), context.Canceled)
		time.Sleep(length)
		c.Heal()

		next := w.queue(counter, c)
		require.NoError(w, rsemaphore.NewCounter(other.Client, name).Release(w.ctx, 100))
		w.in(heartbeat, first)
		w.in(heartbeat, next)
		time.Sleep(2 * heartbeat)
		require.Equal(w, "98", w.text(name))
	})
}

func TestFixedHoldWithoutTrackingHearsOfItsRemovalWithin10s(t *testing.T) {
	bubbles(t, leased, func(w *world, p primitive) {
		c := w.connect(false)
		for _, age := range []time.Duration{0, 10*time.Second + promptly, 95 * time.Second} {
			h := w.in(settled, p.start(w.ctx, c, name, time.Hour))
			w.notFor(age, "the hold ends", h.Done())
			w.server.Do("DEL", name)
			w.within(10*time.Second+promptly, "the holder hears", h.Done())
			require.ErrorIs(w, context.Cause(h), rcoord.ErrLost)
		}
	})
}

func TestNewAcquireFailsInAnOutageThoughAnotherGoroutineWaits(t *testing.T) {
	each(t, acquirable, func(t *testing.T, p primitive) {
		bubbles(t, outages, func(w *world, o outage) {
			w.shut(p, w.client(rcoord.WithWatchdogTTL(time.Hour)), name)
			c := w.client()
			waiting := w.queue(p, c)
			w.begin(o, c)
			for range 2 { // Before the client has noticed, and after.
				require.ErrorIs(w, w.returns(4*time.Second, p.start(w.ctx, c, name, 0)), rcoord.ErrUnavailable)
				w.notFor(5*time.Second, "the earlier call returns", waiting.done)
			}
		})
	})
}

// By then the connections are gone, and a dial that hangs takes 5 s.
func TestNewAcquireFailsWithin4sLateInAnOutage(t *testing.T) {
	each(t, waitable, func(t *testing.T, p primitive) {
		bubbles(t, outages, func(w *world, o outage) {
			c := w.client()
			w.begin(o, c)
			for range 4 {
				require.ErrorIs(w, w.returns(4*time.Second, p.start(w.ctx, c, name, 0)), rcoord.ErrUnavailable)
				time.Sleep(7 * time.Second)
			}
		})
	})
}

func TestTransactionFailsWithin4sInAnOutage(t *testing.T) {
	bubbles(t, outages, func(w *world, o outage) {
		c := w.client()
		w.begin(o, c)
		require.ErrorIs(w, w.returns(4*time.Second, start(func() error {
			return errorOf(rwatch.Do(w.ctx, c.Client, []string{name}, func(_ context.Context, tx *rwatch.Tx) error {
				tx.Queue(tx.B().Incr().Key(name).Build())
				return nil
			}))
		})), rcoord.ErrUnavailable)
	})
}

func TestAcquireThatReplicasDidNotAcknowledgeHasAnUnknownOutcomeIfNoLeaseWouldUndoIt(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client(rcoord.WithReplicaAck(1, 100*ms))
		l := rlock.New(c.Client, name, rlock.WithMinHold(time.Hour))
		c.SetLatency(20*ms, 20*ms)
		acquiring := start(func() error { return l.Do(w.ctx, nothing) })
		err := w.returns(4*time.Second, acquiring)
		c.Cut() // The leave is on its way.
		time.Sleep(2 * lease)
		require.Greater(w, w.left(name), lease)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
	})
}

// The resend is told that there is none, and the first copy arrives once there is.
func TestRefusedCounterTryWhoseFirstCopyMayYetTakeHasAnUnknownOutcome(t *testing.T) {
	bubble(t, func(w *world) {
		other, c := w.client(), w.client()
		stock := rsemaphore.NewCounter(c.Client, name)
		require.ErrorIs(w, stock.TryAcquire(w.ctx, 1), rcoord.ErrNotAcquired)
		c.SetLatency(20*ms, 20*ms)
		first := c.Trap(virtual.HoldRequestAndBreak, virtual.Script(name))
		err := stock.TryAcquire(w.ctx, 1)
		require.ErrorIs(w, err, rcoord.ErrNotAcquired)
		c.Cut() // The tombstone is on its way.
		require.NoError(w, rsemaphore.NewCounter(other.Client, name).Release(w.ctx, 1))
		first.Deliver()
		time.Sleep(3 * time.Minute)
		c.Heal()
		time.Sleep(time.Minute)
		require.Equal(w, "0", w.text(name))
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
	})
}

// Redis is healthy and has nothing to give, but a step for some other caller is always in flight.
func TestCounterWaitersOfASoldOutSaleHaveAKnownOutcome(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		stock := rsemaphore.NewCounter(c.Client, name, rsemaphore.WithWait(200*ms))
		var calls []*call
		for range 1000 {
			calls = append(calls, start(func() error { return stock.Acquire(w.ctx, 1) }))
			time.Sleep(700 * time.Microsecond)
		}
		n := 0
		for _, call := range calls {
			err := w.returns(time.Minute, call)
			require.ErrorIs(w, err, rcoord.ErrNotAcquired)
			if errors.Is(err, rcoord.ErrUnknownOutcome) {
				n++
			}
		}
		require.Zero(w, n, "unknown outcomes among 1000")
	})
}

func TestLateCopyOfAJoinBringsBackNoHoldThatWasRemoved(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		l := rlock.New(c.Client, name)
		require.NoError(w, l.Do(w.ctx, nothing))
		c.SetLatency(20*ms, 20*ms)
		late := c.Trap(virtual.HoldRequestAndBreak, virtual.Script(name))
		_, h := w.holdOf(l.Lock)
		w.server.Do("DEL", name)
		late.Deliver()
		require.ErrorIs(w, h.Unlock(w.ctx), rcoord.ErrLost)
	})
}

// Hand-rolled holders often all write the same value. The script is aborted just after its DEL.
func TestForceUnlockThatIsSentAgainSparesTheNextForeignHolder(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		w.server.Do("SET", name, "1", "PX", "60000")
		deleted, aborted := false, make(chan struct{})
		w.server.With(func(r *model.Redis) {
			r.Intercept = func(args []string) string {
				if deleted && args[0] == "SET" {
					r.Intercept = nil
					close(aborted)
					return model.SlotMoved
				}
				deleted = deleted || args[0] == "DEL" && args[1] == name
				return ""
			}
		})
		forcing := start(func() error { return errorOf(rlock.NewSetNX(c.Client, name).ForceUnlock(w.ctx)) })
		w.within(settled, "the script is aborted", aborted)
		require.Equal(w, "OK", w.server.Do("SET", name, "1", "NX", "PX", "60000").Text)
		require.ErrorIs(w, w.returns(4*time.Second, forcing), rcoord.ErrUnknownOutcome)
		require.Equal(w, "1", w.text(name), "one ForceUnlock has removed two holders")
	})
}

package virtualtime_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/model"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

// write is a call that takes a number in Redis from 10 to 9.
type write struct {
	name, key string
	prepare   func(w *world, c *client) (run func() error)
}

func (x write) String() string { return x.name }

func (w *world) stock(c *client) *rsemaphore.Counter {
	stock := rsemaphore.NewCounter(c.Client, name)
	require.NoError(w, errorOf(stock.TrySet(w.ctx, 10)))
	return stock
}

var writes = []write{
	{"Counter.Add", name, func(w *world, c *client) func() error {
		stock := w.stock(c)
		return func() error { return stock.Add(w.ctx, -1) }
	}},
	{"Counter.Acquire", name, func(w *world, c *client) func() error {
		stock := w.stock(c)
		return func() error { return stock.Acquire(w.ctx, 1) }
	}},
	{"Latch.CountDown", name, func(w *world, c *client) func() error {
		l := rcountdown.New(c.Client, name)
		require.NoError(w, errorOf(l.TrySetCount(w.ctx, 10)))
		return func() error { return l.CountDown(w.ctx) }
	}},
	{"Exec", "data", func(w *world, c *client) func() error {
		w.server.Do("SET", "data", "10")
		mu := rlock.New(c.Client, name, rlock.WithFixedTTL(time.Hour))
		held, _, err := mu.Lock(w.ctx)
		require.NoError(w, err)
		return func() error { return errorOf(mu.Exec(held, c.Redis().B().Decr().Key("data").Build())) }
	}},
}

// deliverAfter runs a held request when it has been on its way for delay.
func (w *world) deliverAfter(delay time.Duration, trap *virtual.Trap) {
	w.Helper()
	w.within(time.Minute, "the request is sent", trap.Sprung())
	time.Sleep(time.Until(trap.Request().Sent.Add(delay)))
	require.NotContains(w, trap.Deliver().Text, "NOSCRIPT")
}

var delays = []time.Duration{5 * time.Second, time.Minute - ms}

func TestWriteThatIsDelayedByUpToAMinuteTakesEffectOnce(t *testing.T) {
	each(t, writes, func(t *testing.T, x write) {
		bubbles(t, delays, func(w *world, delay time.Duration) {
			c := w.client()
			run := x.prepare(w, c)
			first := c.Trap(virtual.HoldRequestAndBreak, virtual.Script(name))
			require.NoError(w, w.returns(time.Second, start(run)))
			require.Equal(w, "9", w.text(x.key))
			w.deliverAfter(delay, first)
			require.Equal(w, "9", w.text(x.key))
		})
	})
}

func TestLateCopyOfAnAcquireTakesNothing(t *testing.T) {
	each(t, leased, func(t *testing.T, p primitive) {
		bubbles(t, delays, func(w *world, delay time.Duration) {
			c := w.client()
			first := c.Trap(virtual.HoldRequestAndBreak, virtual.Script(name))
			require.NoError(w, w.in(time.Second, startAcquire(w.ctx, p, c, name)).release(w.ctx))
			w.deliverAfter(delay, first)
			require.Zero(w, w.left(name))
		})
	})
}

func TestLateAcquireWhoseCallerGaveUpTakesNothing(t *testing.T) {
	each(t, leased, func(t *testing.T, p primitive) {
		bubbles(t, delays, func(w *world, delay time.Duration) {
			c := w.client()
			only := c.Trap(virtual.HoldRequest, virtual.Script(name))
			ctx, cancel := context.WithTimeout(w.ctx, 500*ms)
			defer cancel()
			require.ErrorIs(w, w.returns(1500*ms, startAcquire(ctx, p, c, name)), rcoord.ErrUnavailable)
			w.deliverAfter(delay, only)
			require.Zero(w, w.left(name))
		})
	})
}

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

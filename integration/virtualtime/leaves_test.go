package virtualtime_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

// The first waiter keeps the queue alive, and with it the ticket behind.
func TestWaiterThatGaveUpInALongOutageTakesNothingAfterIt(t *testing.T) {
	bubble(t, func(w *world) {
		c, other := w.client(), w.client()
		first := w.queue(counter, other)
		ctx, cancel := context.WithCancel(w.ctx)
		quitter := counter.start(ctx, c, name, 0)
		w.notFor(settled, "the call returns", quitter.done)
		c.Cut()
		cancel()
		require.Error(w, w.returns(promptly, quitter))
		time.Sleep(11 * time.Minute)
		c.Heal()
		next := w.queue(counter, c)
		require.NoError(w, rsemaphore.NewCounter(other.Client, name).Release(w.ctx, 3))
		w.in(heartbeat, first)
		w.in(heartbeat, next)
		require.Equal(w, "1", w.text(name))
	})
}

func TestJoinThatWentUnansweredBeforeALongOutageTakesNothingAfterIt(t *testing.T) {
	bubble(t, func(w *world) {
		c, other := w.client(), w.client()
		first := w.queue(counter, other)
		require.NoError(w, errorOf(rsemaphore.NewCounter(c.Client, name).Available(w.ctx)))
		c.SetLatency(ms, 500*ms)
		quitter := counter.start(w.ctx, c, name, 0)
		w.notFor(settled, "the call returns", quitter.done)
		require.Equal(w, 2, w.waiters())
		c.Cut()
		require.Error(w, w.returns(4*time.Second, quitter))
		time.Sleep(11 * time.Minute)
		c.SetLatency(ms, ms)
		c.Heal()
		next := w.queue(counter, c)
		require.NoError(w, rsemaphore.NewCounter(other.Client, name).Release(w.ctx, 3))
		w.in(heartbeat, first)
		w.in(heartbeat, next)
		require.Equal(w, "1", w.text(name))
	})
}

func TestTransferThatFailsBeforeALongOutageFreesTheLockAfterIt(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		_, h, err := rlock.New(c.Client, name).Lock(w.ctx)
		require.NoError(w, err)
		c.SetLatency(ms, 500*ms)
		transferring := start(func() error { return errorOf(h.Transfer(w.ctx, 24*time.Hour)) })
		w.notFor(settled, "the call returns", transferring.done)
		c.Cut()
		require.Error(w, w.returns(4*time.Second, transferring))
		time.Sleep(11 * time.Minute)
		c.SetLatency(ms, ms)
		c.Heal()
		time.Sleep(time.Minute)
		require.Zero(w, w.left(name), transferring.err)
	})
}

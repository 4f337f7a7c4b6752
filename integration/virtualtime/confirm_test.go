package virtualtime_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rlock"
)

// silence begins an outage while c's waiter is in the queue, or once it has its grant and has yet
// to confirm it. Either way the holder unlocks.
func (w *world) silence(where string, c *client, holder *rlock.Hold) {
	c.SetLatency(10*ms, 10*ms)
	if where == "queued" {
		c.BlackHole()
	}
	require.NoError(w, holder.Unlock(w.ctx))
	time.Sleep(15 * ms)
	c.BlackHole()
}

func TestWaiterThatIsCancelledInAnOutageReportsNoBusyLock(t *testing.T) {
	bubbles(t, []string{"queued", "confirming"}, func(w *world, where string) {
		_, holder, err := rlock.New(w.client().Client, name).Lock(w.ctx)
		require.NoError(w, err)
		c := w.client()
		ctx, cancel := context.WithCancel(w.ctx)
		defer cancel()
		waiting := start(func() error { return rlock.New(c.Client, name, rlock.WithFixedTTL(time.Minute)).Do(ctx, nothing) })
		time.Sleep(settled)
		w.silence(where, c, holder)
		time.Sleep(3200 * ms)
		require.Zero(w, w.left(name), "nobody has the lock")
		cancel()
		require.NotErrorIs(w, w.returns(time.Second, waiting), rcoord.ErrNotAcquired)
	})
}

func TestAllThatLosesAMemberInAnOutageReportsTheOutage(t *testing.T) {
	bubbles(t, []string{"queued", "confirming"}, func(w *world, where string) {
		_, holder, err := rlock.New(w.client().Client, "b").Lock(w.ctx)
		require.NoError(w, err)
		c := w.client()
		wait := rlock.WithWait(3 * time.Second)
		all := rlock.All(
			rlock.New(c.Client, "a", wait, rlock.WithFixedTTL(3500*ms)),
			rlock.New(c.Client, "b", wait, rlock.WithFixedTTL(time.Minute)))
		waiting := start(func() error { return all.Do(w.ctx, nothing) })
		time.Sleep(settled)
		w.silence(where, c, holder)
		err = w.returns(12*time.Second, waiting)
		require.ErrorIs(w, err, rcoord.ErrUnavailable)
		require.NotErrorIs(w, err, rcoord.ErrNotAcquired)
	})
}

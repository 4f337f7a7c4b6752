package virtualtime_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rlock"
)

func TestKeyedCallersAllHearOfAnOutageInSeconds(t *testing.T) {
	bubbles(t, outages, func(w *world, o outage) {
		c := w.client()
		k := rlock.NewKeyed(c.Client)
		defer w.begin(o, c)()
		began := time.Now()
		var calls []*call
		for range 10 {
			calls = append(calls, start(func() error { return k.Lock(w.ctx, name) }))
		}
		for _, locking := range calls {
			require.ErrorIs(w, w.returns(time.Until(began.Add(8*time.Second)), locking), rcoord.ErrUnavailable)
			require.NotErrorIs(w, locking.err, rcoord.ErrNotAcquired)
		}
	})
}

func TestKeyedWaitBehindALostCallerIsBounded(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		k := rlock.NewKeyed(c.Client, rlock.WithWait(time.Minute), rlock.WithMinHold(time.Second))
		ctx, cancel := context.WithCancel(w.ctx)
		require.NoError(w, k.Lock(ctx, name))
		cancel()
		time.Sleep(2 * lease)
		require.Positive(w, w.left(name), "ctx limits only the wait")
		c.BlackHole()
		time.Sleep(2 * lease)
		c.Heal()
		time.Sleep(lease)

		timed := start(func() error { return k.Lock(w.ctx, name) })
		w.notFor(time.Minute-ms, "the call returns", timed.done)
		require.Zero(w, w.left(name), "it gives back what it cannot use, minimum hold and all")
		require.ErrorIs(w, w.returns(ms, timed), rcoord.ErrNotAcquired)

		ctx, cancel = context.WithTimeout(w.ctx, time.Second)
		defer cancel()
		err := w.returns(time.Second, start(func() error { return k.Lock(ctx, name) }))
		require.ErrorIs(w, err, rcoord.ErrNotAcquired)
		require.ErrorIs(w, err, context.DeadlineExceeded)

		closed := start(func() error { return k.Lock(w.ctx, name) })
		time.Sleep(settled)
		require.NoError(w, c.Close())
		require.ErrorIs(w, w.returns(0, closed), rcoord.ErrClosed)
		require.ErrorIs(w, k.Unlock(w.ctx, name), rcoord.ErrLost)
	})
}

func TestKeyedSuccessorIsInOnceTheLostCallerUnlocks(t *testing.T) {
	bubble(t, func(w *world) {
		k, elsewhere := rlock.NewKeyed(w.client().Client), rlock.NewKeyed(w.client().Client)
		require.NoError(w, k.Lock(w.ctx, name))
		next := start(func() error { return k.Lock(w.ctx, name) })
		time.Sleep(time.Second)
		w.server.Do("DEL", name)
		w.notFor(lease, "the next caller is in", next.done)
		require.ErrorIs(w, k.Unlock(w.ctx, name), rcoord.ErrLost)
		require.NoError(w, w.returns(promptly, next))
		require.ErrorIs(w, elsewhere.TryLock(w.ctx, name), rcoord.ErrNotAcquired)
		require.NoError(w, k.Unlock(w.ctx, name))
	})
}

func TestKeyedThatCannotGiveBackAMinimumHoldReportsAnUnknownOutcome(t *testing.T) {
	bubble(t, func(w *world) {
		onAcquire := func() {}
		c := w.client(rcoord.WithObserver(func(_ context.Context, e rcoord.Event) {
			if e.Type == rcoord.EventAcquire {
				onAcquire()
			}
		}))
		k := rlock.NewKeyed(c.Client, rlock.WithMinHold(time.Hour))
		require.NoError(w, k.Lock(w.ctx, name))
		w.server.Do("DEL", name)
		onAcquire = c.Cut
		err := k.TryLock(w.ctx, name)
		require.Greater(w, w.left(name), lease)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
	})
}

func TestShutdownFailsAKeyedWaiterBehindALostCaller(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		k := rlock.NewKeyed(c.Client)
		require.NoError(w, k.Lock(w.ctx, "other")) // Shutdown waits for this one.
		require.NoError(w, k.Lock(w.ctx, name))
		w.server.Do("DEL", name)
		waiting := start(func() error { return k.Lock(w.ctx, name) })
		time.Sleep(2 * time.Second)
		w.shutdown(w.ctx, c)
		require.ErrorIs(w, w.returns(promptly, waiting), rcoord.ErrClosed)
	})
}

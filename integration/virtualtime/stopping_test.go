package virtualtime_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rlock"
)

// closing is the time that Close may take.
const closing = 3 * time.Second

// shutDown calls Shutdown with an hour to spare.
func (w *world) shutDown(c *client) *call {
	return start(func() error {
		ctx, cancel := context.WithTimeout(w.ctx, time.Hour)
		defer cancel()
		return c.Shutdown(ctx)
	})
}

func TestShutdownDoesNotWaitForCallsThatKeepComing(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		c.SetLatency(50*ms, 50*ms)
		for range 2 { // Out of step, so that one is always on its way.
			start(func() error {
				for {
					if _, err := pubsub.New(c.Client, name).Publish(w.ctx, "x"); err != nil {
						return err
					}
				}
			})
			time.Sleep(time.Second + 30*ms)
		}
		require.NoError(w, w.returns(closing, w.shutDown(c)))
	})
}

func TestShutdownWithNoHolderEndsInAnOutage(t *testing.T) {
	bubbles(t, outages, func(w *world, o outage) {
		w.shut(lock, w.client(), name)
		c := w.client()
		waiting := w.queue(lock, c)
		w.begin(o, c)
		stopping := w.shutDown(c)
		require.ErrorIs(w, w.returns(promptly, waiting), rcoord.ErrClosed)
		w.within(2*closing, "Shutdown returns", stopping.done)
	})
}

func TestShutdownEndsOnceAnUnlockHasFailedInAnOutage(t *testing.T) {
	bubbles(t, outages, func(w *world, o outage) {
		c := w.client()
		h := w.take(lock, c)
		w.begin(o, c)
		stopping := w.shutDown(c)
		<-h.Done()
		require.ErrorIs(w, h.release(w.ctx), rcoord.ErrUnavailable)
		w.within(2*closing, "Shutdown returns", stopping.done)
	})
}

func TestHoldCanBeTransferredDuringShutdown(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		held, h, err := rlock.New(c.Client, name).Lock(w.ctx)
		require.NoError(w, err)
		stopping := w.shutDown(c)
		<-held.Done()
		token, err := h.Transfer(w.ctx, time.Minute)
		require.NoError(w, err)
		require.NoError(w, w.returns(closing, stopping))
		_, h, err = rlock.New(w.client().Client, name).Resume(w.ctx, token)
		require.NoError(w, err)
		require.NoError(w, h.Unlock(w.ctx))
	})
}

func TestTransferPastTheMaximumHoldFreesTheLock(t *testing.T) {
	bubble(t, func(w *world) {
		held, h, err := rlock.New(w.client().Client, name, rlock.WithMaxHold(time.Second)).Lock(w.ctx)
		require.NoError(w, err)
		<-held.Done()
		require.ErrorIs(w, errorOf(h.Transfer(w.ctx, time.Minute)), rcoord.ErrLost)
		time.Sleep(promptly)
		require.Zero(w, w.left(name))
	})
}

func TestUnlockPastTheMaximumHoldFreesTheLockOfAClientThatStops(t *testing.T) {
	bubbles(t, []string{"Close", "Shutdown"}, func(w *world, how string) {
		c := w.client()
		held, h, err := rlock.New(c.Client, name, rlock.WithMaxHold(time.Second)).Lock(w.ctx)
		require.NoError(w, err)
		<-held.Done()
		if how == "Close" {
			require.NoError(w, c.Close())
		} else {
			w.shutDown(c)
		}
		time.Sleep(settled) // The work winds down.
		require.ErrorIs(w, h.Unlock(w.ctx), rcoord.ErrLost)
		time.Sleep(settled)
		require.Zero(w, w.left(name))
	})
}

// The second release leaves while Close waits for the first, and is answered after that wait is over.
func TestCloseLetsAReleaseThatIsOnItsWayFinish(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		var holds []*hold
		for _, name := range []string{"first", "second", "third"} {
			holds = append(holds, w.in(settled, lock.start(w.ctx, c, name, 0)))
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

// No lease would end the minimum hold, and the client may be gone before its leave gets through.
func TestAcquireThatShutdownFailsWithItsMinimumHoldSetReportsAnUnknownOutcome(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		m := rlock.New(c.Client, name, rlock.WithMinHold(time.Hour))
		require.NoError(w, errorOf(m.Status(w.ctx)))
		c.SetLatency(400*ms, 400*ms)
		acquiring := start(func() error { return m.Do(w.ctx, nothing) })
		time.Sleep(time.Second) // The join is answered, and the request for the minimum is on its way.
		w.shutDown(c)
		err := w.returns(time.Second, acquiring)
		require.Greater(w, w.left(name), lease)
		require.ErrorIs(w, err, rcoord.ErrClosed)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
	})
}

func TestAcquireThatShutdownFailsAfterTheGrantOfItsMinimumHoldReportsAnUnknownOutcome(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		ctx := w.shutDownOnceGranted(c, func() bool { return w.left(name) > lease })
		err := rlock.New(c.Client, name, rlock.WithMinHold(time.Hour)).Do(ctx, nothing)
		require.ErrorIs(w, err, rcoord.ErrClosed)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
		time.Sleep(promptly)
		require.Zero(w, w.left(name))
	})
}

// The client is closed while the tombstone is on its way, when a leave would still get through in time.
func TestClosedClientAsksForNoMinimumHold(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		l := rlock.New(c.Client, name, rlock.WithMinHold(time.Hour))
		require.NoError(w, rlock.New(c.Client, name).Do(w.ctx, nothing))
		c.Trap(virtual.DropReply, virtual.Script(name))
		c.SetLatency(400*ms, 400*ms)
		acquiring := start(func() error { return l.Do(w.ctx, nothing) })
		for barring := false; !barring; time.Sleep(ms) {
			select {
			case <-acquiring.done:
				w.Fatalf("the call has returned: %v", acquiring.err)
			default:
			}
			barring = slices.ContainsFunc(c.Requests(virtual.Script(name)), func(r virtual.Request) bool { return slices.Contains(r.Args, "m") })
		}
		require.NoError(w, c.Close())
		require.ErrorIs(w, w.returns(3*time.Second, acquiring), rcoord.ErrClosed)
		time.Sleep(lease)
		require.Zero(w, w.left(name), "the acquire failed with: %v", acquiring.err)
	})
}

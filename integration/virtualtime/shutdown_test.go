package virtualtime_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rlock"
)

func (w *world) shutdown(ctx context.Context, c *client) *call {
	return start(func() error { return c.Shutdown(ctx) })
}

func TestShutdownRenewsUntilTheHolderUnlocks(t *testing.T) {
	each(t, leased, func(t *testing.T, p primitive) {
		bubbles(t, ownerships, func(w *world, o ownership) {
			c := w.clientThat(o)
			held := w.take(p, c)
			rival := w.queue(p.Rival(), w.client())
			stopping := w.shutdown(w.ctx, c)
			if p.Is(primitives.Detached) {
				w.notFor(ms, "the held ctx ends", held.Done())
			} else {
				w.within(0, "the held ctx ends", held.Done())
				require.ErrorIs(w, context.Cause(held), rcoord.ErrClosed)
			}
			var refusedWithin time.Duration
			if p.Is(primitives.ReadsFirst) {
				refusedWithin = promptly
			}
			require.ErrorIs(w, w.returns(refusedWithin, startAcquire(w.ctx, p, c, "other")), rcoord.ErrClosed)

			w.notFor(3*lease, "the rival is in", rival.done)
			w.notFor(ms, "Shutdown returns", stopping.done)
			require.NoError(w, held.release(w.ctx))
			w.in(100*ms, rival)
			require.NoError(w, w.returns(promptly, stopping))
		})
	})
}

func TestShutdownFailsWaitersAndLeavesNoTicket(t *testing.T) {
	bubbles(t, waitable, func(w *world, p primitive) {
		c := w.client()
		w.shut(p, w.client(), name)
		waiting := w.queue(p, c)
		stopping := w.shutdown(w.ctx, c)
		require.ErrorIs(w, w.returns(promptly, waiting), rcoord.ErrClosed)
		require.NoError(w, w.returns(promptly, stopping))
		require.Zero(w, w.waiters())
	})
}

func TestShutdownWhoseCtxEndsFirstFreesNothing(t *testing.T) {
	bubbles(t, ownerships, func(w *world, o ownership) {
		c := w.clientThat(o)
		held := w.take(primitives.Lock, c)
		ctx, cancel := context.WithTimeout(w.ctx, 5*time.Second)
		defer cancel()
		require.ErrorIs(w, w.returns(5*time.Second+promptly, w.shutdown(ctx, c)), context.DeadlineExceeded)
		require.ErrorIs(w, errorOf(rlock.New(c.Client, name).Status(w.ctx)), rcoord.ErrClosed)
		require.Positive(w, w.left(name))
		require.NoError(w, held.release(w.ctx))
		require.Zero(w, w.left(name))
	})
}

func TestShutdownTwice(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		held := w.take(primitives.Lock, c)
		first, second := w.shutdown(w.ctx, c), w.shutdown(w.ctx, c)
		w.notFor(lease, "the second returns", second.done)
		require.NoError(w, held.release(w.ctx))
		require.NoError(w, w.returns(promptly, first))
		require.NoError(w, w.returns(promptly, second))
		require.NoError(w, w.returns(0, w.shutdown(w.ctx, c)))
		require.NoError(w, c.Close())
	})
}

func TestShutdownThatCloseCutsShortDoesNotReportSuccess(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		w.take(primitives.Lock, c)
		stopping := w.shutdown(w.ctx, c)
		w.notFor(time.Second, "Shutdown returns", stopping.done)
		require.NoError(w, w.returns(promptly, start(c.Close)))
		require.ErrorIs(w, w.returns(promptly, stopping), rcoord.ErrClosed)
		require.Positive(w, w.left(name))
	})
}

func TestShutdownFromAHolderDoesNotWaitForItself(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		err := w.returns(settled, start(func() error {
			return rlock.New(c.Client, name).Do(w.ctx, func(held context.Context) error {
				err := c.Shutdown(held)
				if w.left(name) == 0 {
					w.Error("the lock was freed under running code")
				}
				return err
			})
		}))
		require.ErrorIs(w, err, context.Canceled)
		require.Zero(w, w.left(name))
	})
}

func TestHolderCanFinishItsWritesDuringShutdown(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		held := w.take(primitives.Lock, c)
		stopping := w.shutdown(w.ctx, c)
		<-held.Done()
		require.NoError(w, errorOf(rlock.New(c.Client, name).Status(w.ctx)))
		rdb := c.Redis()
		require.NoError(w, rdb.Do(w.ctx, rdb.B().Set().Key("last").Value("words").Build()).Error())
		require.NoError(w, held.release(w.ctx))
		require.NoError(w, w.returns(promptly, stopping))
	})
}

func TestShutdownWaitsForAHoldThatIsBeingEnded(t *testing.T) {
	bubbles(t, []string{"Unlock", "Downgrade"}, func(w *world, by string) {
		c := w.client()
		rw := rlock.NewRW(c.Client, name)
		held, h := w.holdOf(rw.Lock)
		_, h = w.downgraded(held, h) // The scripts are now loaded.
		require.NoError(w, h.Unlock(w.ctx))
		_, h = w.holdOf(rw.Lock)
		w.server.Stall(2 * time.Second)
		ending := start(func() (err error) {
			if by == "Downgrade" {
				if _, h, err = h.Downgrade(w.ctx); err != nil {
					return err
				}
			}
			return h.Unlock(w.ctx)
		})
		time.Sleep(10 * ms)
		require.NoError(w, w.returns(5*time.Second, w.shutdown(w.ctx, c)))
		if err := w.returns(5*time.Second, ending); by == "Unlock" {
			require.NoError(w, err)
		} else {
			require.ErrorIs(w, err, rcoord.ErrClosed)
		}
		time.Sleep(5 * time.Second)
		require.Zero(w, w.left(name))
	})
}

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
		w.shut(primitives.Lock, w.client(), name)
		c := w.client()
		waiting := w.queue(primitives.Lock, c)
		w.begin(o, c)
		stopping := w.shutDown(c)
		require.ErrorIs(w, w.returns(promptly, waiting), rcoord.ErrClosed)
		w.within(2*closing, "Shutdown returns", stopping.done)
	})
}

func TestShutdownEndsOnceAnUnlockHasFailedInAnOutage(t *testing.T) {
	bubbles(t, outages, func(w *world, o outage) {
		c := w.client()
		h := w.take(primitives.Lock, c)
		w.begin(o, c)
		stopping := w.shutDown(c)
		<-h.Done()
		require.ErrorIs(w, h.release(w.ctx), rcoord.ErrUnavailable)
		w.within(2*closing, "Shutdown returns", stopping.done)
	})
}

package virtualtime_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

// ownership is whether a client made its rueidis client.
type ownership string

var ownerships = []ownership{"owned", "borrowed"}

func (w *world) clientThat(o ownership, opts ...rcoord.Option) *client {
	if o == "borrowed" {
		return w.client(opts...)
	}
	link := w.server.NewLink()
	return w.open(link, link.Option(), opts...)
}

func (w *world) shutdown(ctx context.Context, c *client) *call {
	return start(func() error { return c.Shutdown(ctx) })
}

func TestShutdownRenewsUntilTheHolderUnlocks(t *testing.T) {
	each(t, leased, func(t *testing.T, p primitive) {
		bubbles(t, ownerships, func(w *world, o ownership) {
			c := w.clientThat(o)
			held := w.take(p, c)
			rival := w.queue(p.rival(), w.client())
			stopping := w.shutdown(w.ctx, c)
			w.within(0, "the held ctx ends", held.Done())
			require.ErrorIs(w, context.Cause(held), rcoord.ErrClosed)
			require.ErrorIs(w, w.returns(0, p.start(w.ctx, c, "other", 0)), rcoord.ErrClosed)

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
		held := w.take(lock, c)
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
		held := w.take(lock, c)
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
		w.take(lock, c)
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
		held := w.take(lock, c)
		stopping := w.shutdown(w.ctx, c)
		<-held.Done()
		require.NoError(w, errorOf(rlock.New(c.Client, name).Status(w.ctx)))
		rdb := c.Redis()
		require.NoError(w, rdb.Do(w.ctx, rdb.B().Set().Key("last").Value("words").Build()).Error())
		require.NoError(w, held.release(w.ctx))
		require.NoError(w, w.returns(promptly, stopping))
	})
}

func TestNextLeaderIsInWithin100msOfAShutdown(t *testing.T) {
	bubbles(t, ownerships, func(w *world, o ownership) {
		c := w.clientThat(o)
		term := start(func() error {
			return rleader.New(c.Client, name).Run(w.ctx, func(ctx context.Context) error { <-ctx.Done(); return nil })
		})
		time.Sleep(settled)
		successor := w.client()
		next := start(func() error { return rleader.New(successor.Client, name).Run(w.ctx, nothing) })
		w.notFor(time.Minute, "a second leads", next.done)
		began, stopping := time.Now(), w.shutdown(w.ctx, c)
		require.NoError(w, w.returns(100*ms, next))
		w.Log("after", time.Since(began))
		require.NoError(w, w.returns(promptly, stopping))
		require.NoError(w, w.returns(0, term))
	})
}

func TestCloseLetsAReleaseOnItsWayFinish(t *testing.T) {
	bubbles(t, ownerships, func(w *world, o ownership) {
		c := w.clientThat(o)
		held := w.take(lock, c)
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
			rival := w.queue(p.rival(), w.client())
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

func TestMaxHoldEndsAHoldAndItsRenewals(t *testing.T) {
	const limit = 95 * time.Second
	bubbles(t, []primitive{lock, reader, setNX, semaphore}, func(w *world, p primitive) {
		c, option := w.client().Client, rlock.WithMaxHold(limit)
		do := map[primitive]func(context.Context, func(context.Context) error) error{
			lock: rlock.New(c, name, option).Do, reader: rlock.NewRW(c, name, option).RDo, setNX: rlock.NewSetNX(c, name, option).Do,
			semaphore: func(ctx context.Context, fn func(context.Context) error) error {
				return rsemaphore.New(c, name, 2, rsemaphore.WithMaxHold(limit)).Do(ctx, 2, fn)
			},
		}[p]
		err := do(w.ctx, func(held context.Context) error {
			began := time.Now()
			rival := w.queue(p.rival(), w.client())
			w.within(limit, "the hold ends", held.Done())
			require.Equal(w, limit, time.Since(began))
			require.ErrorIs(w, context.Cause(held), rcoord.ErrLost)
			require.ErrorContains(w, context.Cause(held), "WithMaxHold")
			w.notFor(lease/2, "the rival is in while the code winds down", rival.done)
			w.in(lease/2, rival)
			return nil
		})
		require.ErrorIs(w, err, rcoord.ErrLost)
	})
}

func TestUnlockAfterMaxHoldFreesTheLockAtOnce(t *testing.T) {
	bubble(t, func(w *world) {
		held, h, err := rlock.New(w.client().Client, name, rlock.WithMaxHold(time.Second)).Lock(w.ctx)
		require.NoError(w, err)
		rival := w.queue(lock, w.client())
		<-held.Done()
		require.ErrorIs(w, h.Unlock(w.ctx), rcoord.ErrLost)
		w.in(promptly, rival)
	})
}

func TestMaxHoldCountsAnewForEachLocalHolder(t *testing.T) {
	const first = 10 * time.Second
	bubbles(t, []time.Duration{first, first / 2, 2 * first, 0}, func(w *world, second time.Duration) {
		c := w.client().Client
		_, h, err := rlock.New(c, name, rlock.WithMaxHold(first)).Lock(w.ctx)
		require.NoError(w, err)
		var opts []rlock.Option
		if second > 0 {
			opts = append(opts, rlock.WithMaxHold(second))
		}
		var held context.Context
		next := start(func() (err error) {
			held, _, err = rlock.New(c, name, opts...).Lock(w.ctx)
			return err
		})
		time.Sleep(ms) // Within the client's turn.
		require.NoError(w, h.Unlock(w.ctx))
		require.NoError(w, w.returns(promptly, next))
		if second == 0 {
			w.notFor(time.Hour, "a hold without a limit ends", held.Done())
			return
		}
		w.within(second, "the hold ends", held.Done())
		require.Equal(w, second, time.Since(next.at))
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

package virtualtime_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/ronce"
	"github.com/rcoord/rcoord/rrate"
	"github.com/rcoord/rcoord/rsemaphore"
)

// innerUse is a way for a ronce function to do its work under another primitive, named "inner".
type innerUse struct {
	name string
	do   func(ctx context.Context, c *rcoord.Client, work func(context.Context) error) error
}

func (u innerUse) String() string { return u.name }

var innerUses = []innerUse{
	{"lock", func(ctx context.Context, c *rcoord.Client, work func(context.Context) error) error {
		return rlock.New(c, "inner").Do(ctx, work)
	}},
	{"All", func(ctx context.Context, c *rcoord.Client, work func(context.Context) error) error {
		return rlock.All(rlock.New(c, "inner"), rlock.New(c, "second")).Do(ctx, work)
	}},
	{"Downgrade", func(ctx context.Context, c *rcoord.Client, work func(context.Context) error) error {
		held, write, err := rlock.NewRW(c, "inner").Lock(ctx)
		if err != nil {
			return err
		}
		held, read, err := write.Downgrade(held)
		if err != nil {
			return err
		}
		return errors.Join(work(held), read.Unlock(held))
	}},
	{"Resume", func(ctx context.Context, c *rcoord.Client, work func(context.Context) error) error {
		mu := rlock.New(c, "inner")
		held, first, err := mu.Lock(ctx)
		if err != nil {
			return err
		}
		token, err := first.Transfer(held, time.Minute)
		if err != nil {
			return err
		}
		held, second, err := mu.Resume(ctx, token)
		if err != nil {
			return err
		}
		return errors.Join(work(held), second.Unlock(held))
	}},
	{"Counter", func(ctx context.Context, c *rcoord.Client, work func(context.Context) error) error {
		stock := rsemaphore.NewCounter(c, "inner")
		if err := stock.Release(ctx, 1); err != nil {
			return err
		}
		if err := stock.Acquire(ctx, 1); err != nil {
			return err
		}
		return work(ctx)
	}},
	{"latch", func(ctx context.Context, c *rcoord.Client, work func(context.Context) error) error {
		l := rcountdown.New(c, "inner")
		if _, err := l.TrySetCount(ctx, 1); err != nil {
			return err
		}
		counting := start(func() error {
			time.Sleep(settled)
			return l.CountDown(ctx)
		})
		err := l.Wait(ctx)
		<-counting.done
		return errors.Join(err, counting.err, work(ctx))
	}},
	{"rate limiter", func(ctx context.Context, c *rcoord.Client, work func(context.Context) error) error {
		limiter := rrate.New(c, "inner", 1, settled)
		return errors.Join(limiter.Wait(ctx, 1), limiter.Wait(ctx, 1), work(ctx))
	}},
	{"ronce", func(ctx context.Context, c *rcoord.Client, work func(context.Context) error) error {
		return errorOf(ronce.New[int](c, "", keep).Do(ctx, "inner", func(ctx context.Context) (int, error) { return 1, work(ctx) }))
	}},
}

// Work that Shutdown interrupts is done again by the next caller.
func TestOnceShutdownLetsTheFunctionUseOtherPrimitives(t *testing.T) {
	each(t, innerUses, func(t *testing.T, use innerUse) {
		each(t, []int{0, 1}, func(t *testing.T, replicas int) {
			bubbles(t, []time.Duration{500 * ms, 1500 * ms}, func(w *world, shutdownAfter time.Duration) {
				w.server.SetReplicas(replicas)
				c, step, retry := w.client(), &loader{takes: time.Second}, &loader{}
				work := func(ctx context.Context) error { return errorOf(step.load(ctx)) }
				running := start(func() error {
					return errorOf(results(c).Do(w.ctx, name, func(ctx context.Context) (int64, error) {
						time.Sleep(time.Second)
						return 7, use.do(ctx, c.Client, work)
					}))
				})
				time.Sleep(shutdownAfter)
				waiter := ask(w.ctx, w.client(), retry)
				stopping := start(func() error { return c.Shutdown(w.ctx) })
				require.NoError(w, w.returns(2*time.Second, running))
				require.NoError(w, w.returns(promptly, stopping))
				w.gets(7, promptly, waiter)
				require.Zero(w, retry.runs.Load())
			})
		})
	})
}

func TestOnceShutdownFailsEveryWaiterButTheFunction(t *testing.T) {
	bubble(t, func(w *world) {
		_, holder := w.holdOf(rlock.New(w.client().Client, "inner").Lock)
		c := w.client()
		r := w.hang(w.ctx, results(c))
		mu := rlock.New(c.Client, "inner")
		nothing := func(context.Context) error { return nil }
		inside := start(func() error { return mu.Do(r.ctx, nothing) })
		outside := start(func() error { return mu.Do(w.ctx, nothing) })
		time.Sleep(settled)

		stopping := start(func() error { return c.Shutdown(w.ctx) })
		require.ErrorIs(w, w.returns(promptly, outside), rcoord.ErrClosed)
		w.notFor(lease, "the function's wait ends", inside.done)
		require.NoError(w, holder.Unlock(w.ctx))
		require.NoError(w, w.returns(promptly, inside))
		require.NoError(w, w.finish(r, 7))
		require.NoError(w, w.returns(promptly, stopping))
	})
}

func TestOnceLockThatShutdownSparesStillEnds(t *testing.T) {
	bubbles(t, []string{"with the run", "when it is lost", "at Close"}, func(w *world, when string) {
		c := w.client()
		r := w.hang(w.ctx, results(c))
		held, _, err := rlock.New(c.Client, "inner").Lock(context.WithoutCancel(r.ctx))
		require.NoError(w, err)
		start(func() error { return c.Shutdown(w.ctx) })
		w.notFor(2*time.Second, "the held ctx ends", held.Done())
		want := rcoord.ErrClosed
		switch when {
		case "with the run":
			require.NoError(w, w.finish(r, 7))
		case "when it is lost":
			w.server.Do("DEL", "inner")
			want = rcoord.ErrLost
		default:
			require.NoError(w, c.Close())
		}
		w.within(250*ms, "the held ctx ends", held.Done())
		require.ErrorIs(w, context.Cause(held), want)
	})
}

// A function may use its caller's ctx, so as to stop with the caller.
func TestOnceFunctionThatStopsWithItsCallerFailsNobodyElse(t *testing.T) {
	bubbles(t, []string{"hang-up", "deadline", "a failure of its own"}, func(w *world, how string) {
		c, other := w.client(), w.client()
		caller, hangUp := context.WithTimeout(w.ctx, time.Second)
		defer hangUp()
		running := start(func() error {
			return errorOf(results(c).Do(caller, name, func(context.Context) (int64, error) {
				<-caller.Done()
				if how == "a failure of its own" {
					return 0, errLoad
				}
				return 0, caller.Err()
			}))
		})
		time.Sleep(settled)
		waiter := settle(w.ctx, other, &loader{})
		if how != "deadline" {
			hangUp()
		}
		require.Error(w, w.returns(time.Second, running))
		if how == "a failure of its own" {
			require.ErrorIs(w, w.returns(promptly, waiter.call), ronce.ErrFailed)
			return
		}
		w.gets(1, promptly, waiter)
	})
}

func TestOnceWaitersGetAResultThatAHungReplicaLacks(t *testing.T) {
	bubble(t, func(w *world) {
		w.server.SetReplicas(1)
		c, other, retry := w.client(), w.client(), &loader{}
		r := w.hang(w.ctx, results(c))
		waiters := []*asking{settle(w.ctx, c, retry), settle(w.ctx, other, retry)}
		w.server.HangReplicas()
		require.ErrorIs(w, w.finish(r, 7), rcoord.ErrUnknownOutcome)
		for _, waiter := range waiters {
			w.gets(7, promptly, waiter)
		}
		require.NoError(w, w.returns(12*time.Second, start(func() error { return c.Shutdown(w.ctx) })))
		w.gets(7, promptly, ask(w.ctx, other, retry))
	})
}

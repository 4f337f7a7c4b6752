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

// requireRunOutlastsShutdown shuts c down under a run that returns 7. The run must end within limit,
// and a caller on another client must get its result without running.
func (w *world) requireRunOutlastsShutdown(c *client, running *call, limit time.Duration) {
	w.Helper()
	retry := &loader{}
	waiter := ask(w.ctx, w.client(), retry)
	stopping := w.shutdown(w.ctx, c)
	require.NoError(w, w.returns(limit, running))
	require.NoError(w, w.returns(promptly, stopping))
	w.gets(7, promptly, waiter)
	require.Zero(w, retry.runs.Load())
}

// workForASecond fails if its ctx ends first.
func workForASecond(ctx context.Context) error {
	return errorOf((&loader{takes: time.Second}).load(ctx))
}

// Work that Shutdown interrupts is done again by the next caller.
func TestOnceShutdownLetsTheFunctionUseOtherPrimitives(t *testing.T) {
	each(t, innerUses, func(t *testing.T, use innerUse) {
		each(t, []int{0, 1}, func(t *testing.T, replicas int) {
			bubbles(t, []time.Duration{500 * ms, 1500 * ms}, func(w *world, shutdownAfter time.Duration) {
				w.server.SetReplicas(replicas)
				c := w.client()
				running := start(func() error {
					return errorOf(results(c).Do(w.ctx, name, func(ctx context.Context) (int64, error) {
						time.Sleep(time.Second)
						return 7, use.do(ctx, c.Client, workForASecond)
					}))
				})
				time.Sleep(shutdownAfter)
				w.requireRunOutlastsShutdown(c, running, 2*time.Second)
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
		inside := start(func() error { return mu.Do(r.ctx, nothing) })
		outside := start(func() error { return mu.Do(w.ctx, nothing) })
		time.Sleep(settled)

		stopping := w.shutdown(w.ctx, c)
		require.ErrorIs(w, w.returns(promptly, outside), rcoord.ErrClosed)
		w.notFor(lease, "the function's wait ends", inside.done)
		require.NoError(w, holder.Unlock(w.ctx))
		require.NoError(w, w.returns(promptly, inside))
		require.NoError(w, w.finish(r, 7))
		require.NoError(w, w.returns(promptly, stopping))
	})
}

// sparedEnds are the ways in which a hold that Shutdown has spared can end.
var sparedEnds = []string{"with the run", "when it is lost", "at Close"}

// requireSparedUntil requires a hold on key, which run r has taken, to go on during Shutdown and
// then to end in one of the sparedEnds.
func (w *world) requireSparedUntil(end string, c *client, r *hungRun, key string, held context.Context) {
	w.Helper()
	w.notFor(2*time.Second, "the held ctx ends", held.Done())
	want := rcoord.ErrClosed
	switch end {
	case "with the run":
		require.NoError(w, w.finish(r, 7))
	case "when it is lost":
		w.server.Do("DEL", key)
		want = rcoord.ErrLost
	default:
		require.NoError(w, c.Close())
	}
	w.within(250*ms, "the held ctx ends", held.Done())
	require.ErrorIs(w, context.Cause(held), want)
}

func TestOnceLockThatShutdownSparesStillEnds(t *testing.T) {
	bubbles(t, sparedEnds, func(w *world, when string) {
		c := w.client()
		r := w.hang(w.ctx, results(c))
		held, _, err := rlock.New(c.Client, "inner").Lock(context.WithoutCancel(r.ctx))
		require.NoError(w, err)
		w.shutdown(w.ctx, c)
		w.requireSparedUntil(when, c, r, "inner", held)
	})
}

// The caller locks an account and calls Do. The function calls code that locks the account again.
func TestOnceShutdownLetsTheFunctionReenterItsCallersLock(t *testing.T) {
	each(t, []string{"alone", "in All", "two at once"}, func(t *testing.T, how string) {
		bubbles(t, []time.Duration{500 * ms, 1500 * ms}, func(w *world, shutdownAfter time.Duration) {
			c := w.client()
			mu := rlock.New(c.Client, "account")
			charge := func(ctx context.Context) (int64, error) {
				time.Sleep(time.Second)
				switch how {
				case "in All":
					return 7, rlock.All(mu, rlock.New(c.Client, "other account")).Do(ctx, workForASecond)
				case "two at once":
					sibling := start(func() error { return mu.Do(ctx, workForASecond) })
					err := mu.Do(ctx, workForASecond)
					<-sibling.done
					return 7, errors.Join(err, sibling.err)
				}
				return 7, mu.Do(ctx, workForASecond)
			}
			running := start(func() error {
				return mu.Do(w.ctx, func(held context.Context) error { return errorOf(results(c).Do(held, name, charge)) })
			})
			time.Sleep(shutdownAfter)
			w.requireRunOutlastsShutdown(c, running, 3*time.Second)
		})
	})
}

func TestOnceReentryThatShutdownSparesStillEnds(t *testing.T) {
	bubbles(t, sparedEnds, func(w *world, when string) {
		c := w.client()
		mu := rlock.New(c.Client, "account")
		outer, _, err := mu.Lock(w.ctx)
		require.NoError(w, err)
		r := w.hang(outer, results(c))
		w.shutdown(w.ctx, c)
		w.within(promptly, "the caller's held ctx ends", outer.Done())
		_, _, err = mu.Lock(context.WithoutCancel(outer))
		require.ErrorIs(w, err, rcoord.ErrClosed, "a re-entry from outside the function")

		inner, _, err := mu.Lock(context.WithoutCancel(r.ctx))
		require.NoError(w, err)
		w.requireSparedUntil(when, c, r, "account", inner)
	})
}

func TestOnceShutdownWaitsForARunAndItsResult(t *testing.T) {
	bubbles(t, []string{"alone", "under a lock", "in an outage"}, func(w *world, how string) {
		c, ctx := w.client(), w.ctx
		unlock := func(context.Context) error { return nil }
		if how == "under a lock" {
			held, h, err := rlock.New(c.Client, "outer").Lock(ctx)
			require.NoError(w, err)
			ctx, unlock = held, h.Unlock
		}
		r := w.hang(ctx, results(c))
		waiter := settle(w.ctx, w.client(), &loader{})
		shutdown := w.shutdown(w.ctx, c)
		w.notFor(lease+time.Second, "the run's ctx ends", r.ctx.Done())
		require.NoError(w, r.ctx.Err())
		if how == "in an outage" {
			c.Cut()
			require.ErrorIs(w, w.finish(r, 7), rcoord.ErrUnknownOutcome)
			w.notFor(10*time.Second, "Shutdown returns", shutdown.done)
			c.Heal()
		} else {
			w.notFor(ms, "Shutdown returns", shutdown.done)
			require.NoError(w, w.finish(r, 7))
		}
		require.NoError(w, unlock(w.ctx))
		require.NoError(w, w.returns(time.Second, shutdown))
		w.gets(7, promptly, waiter)
	})
}

func TestOnceResultIsStoredAfterTheClientHasStopped(t *testing.T) {
	bubbles(t, []string{"Shutdown", "Close"}, func(w *world, how string) {
		c := w.client()
		r := w.hang(w.ctx, results(c))
		if how == "Close" {
			require.NoError(w, c.Close())
		} else {
			ctx, cancel := context.WithTimeout(w.ctx, time.Second)
			defer cancel()
			require.ErrorIs(w, c.Shutdown(ctx), context.DeadlineExceeded)
		}
		require.ErrorIs(w, context.Cause(r.ctx), rcoord.ErrClosed)
		time.Sleep(10 * time.Second)
		require.NoError(w, w.finish(r, 7))
		w.gets(7, promptly, ask(w.ctx, w.client(), &loader{}))
	})
}

func TestOnceRunThatShutdownDeniesALockOutsideItsCtxIsTakenOver(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		var waiter *asking
		var shutdown *call
		_, err := results(c).Do(w.ctx, name, func(context.Context) (int64, error) {
			waiter = settle(w.ctx, w.client(), &loader{})
			shutdown = w.shutdown(w.ctx, c)
			time.Sleep(ms)
			return 7, rlock.New(c.Client, "inner").Do(w.ctx, func(context.Context) error { return nil })
		})
		require.ErrorIs(w, err, rcoord.ErrClosed)
		w.gets(1, promptly, waiter)
		require.NoError(w, w.returns(promptly, shutdown))
	})
}

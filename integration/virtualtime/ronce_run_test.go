package virtualtime_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/ronce"
)

// hungRun is a run whose function ignores its ctx, and returns when it is told to.
type hungRun struct {
	*call
	ctx    context.Context
	result chan int64
}

// hang starts a hungRun, and returns once its function has been called.
func (w *world) hang(ctx context.Context, g *ronce.Group[int64]) *hungRun {
	r := &hungRun{result: make(chan int64)}
	running := make(chan struct{})
	testEnded := w.ctx.Done()
	r.call = start(func() error {
		return errorOf(g.Do(ctx, name, func(ctx context.Context) (int64, error) {
			r.ctx = ctx
			close(running)
			select {
			case result := <-r.result:
				return result, nil
			case <-testEnded:
				return 0, errLoad
			}
		}))
	})
	w.within(time.Minute, "the function is called", running)
	return r
}

// finish has the function succeed, and returns the call's error.
func (w *world) finish(r *hungRun, result int64) error {
	w.Helper()
	r.result <- result
	return w.returns(4*time.Second, r.call)
}

func TestOnceRunOutlivesItsCallerByAMinute(t *testing.T) {
	bubble(t, func(w *world) {
		type traceKey struct{}
		ctx, hangUp := context.WithCancel(context.WithValue(w.ctx, traceKey{}, "trace"))
		r := w.hang(ctx, results(w.client()))
		require.Equal(w, "trace", r.ctx.Value(traceKey{}))
		w.notFor(2*time.Minute, "the run's ctx ends", r.ctx.Done())
		hangUp()
		w.notFor(time.Minute-ms, "the run's ctx ends", r.ctx.Done())
		require.ErrorIs(w, errorOf(results(w.client()).TryDo(w.ctx, name, (&loader{}).load)), rcoord.ErrNotAcquired)
		w.within(ms, "the run's ctx ends", r.ctx.Done())
		require.NoError(w, w.finish(r, 7))
		w.gets(7, promptly, ask(w.ctx, w.client(), &loader{}))
	})
}

func TestOnceRunGetsItsCallersWholeTimeoutAfresh(t *testing.T) {
	bubble(t, func(w *world) {
		const timeout = 5 * time.Minute
		first := w.hang(w.ctx, results(w.client()))
		w.server.Do("PEXPIRE", name, "4000") // The next caller takes over after this long.
		next := results(w.client())
		ctx, hangUp := context.WithTimeout(w.ctx, timeout)
		r := w.hang(ctx, next)
		deadline, _ := r.ctx.Deadline()
		require.Equal(w, timeout, time.Until(deadline))
		hangUp()
		w.notFor(timeout-ms, "the run's ctx ends", r.ctx.Done())
		w.within(ms, "the run's ctx ends", r.ctx.Done())
		require.ErrorIs(w, r.ctx.Err(), context.DeadlineExceeded)
		require.NoError(w, w.finish(r, 2))
		require.ErrorIs(w, w.finish(first, 1), rcoord.ErrLost)
	})
}

func TestOnceRecoversFromOneSlowLoad(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		slow, usual := &loader{takes: 2500 * ms}, &loader{takes: 400 * ms}
		var calls []*asking
		for i := range 300 {
			ctx, cancel := context.WithTimeout(w.ctx, 2*time.Second)
			defer cancel()
			l := usual
			if i == 0 {
				l = slow
			}
			calls = append(calls, ask(ctx, c, l))
			time.Sleep(20 * ms)
		}
		require.EqualValues(w, 1, usual.runs.Load())
		// The second load ends after 2.4 s, which is too late only for those who came in the first 0.4 s.
		for _, a := range calls[21:] {
			w.gets(1, 0, a)
		}
	})
}

func TestOnceRunEndsWithAHoldThatItsCallerCarries(t *testing.T) {
	each(t, []string{"at first", "after a hang-up", "during Shutdown"}, func(t *testing.T, when string) {
		bubbles(t, []string{"released", "deleted", "deleted among several"}, func(w *world, how string) {
			c := w.client()
			lock := rlock.New(c.Client, "outer").Lock
			if how == "deleted among several" {
				lock = rlock.All(rlock.New(c.Client, "outer"), rlock.New(c.Client, "second")).Lock
			}
			request, hangUp := context.WithCancel(w.ctx)
			defer hangUp()
			held, h, err := lock(request)
			require.NoError(w, err)
			r := w.hang(held, results(c))
			switch when {
			case "after a hang-up":
				hangUp()
			case "during Shutdown":
				w.shutdown(w.ctx, c)
			}
			w.notFor(2*time.Second, "the run's ctx ends", r.ctx.Done())
			want := rcoord.ErrLost
			if how == "released" {
				want = rcoord.ErrNotHeld
				require.NoError(w, h.Unlock(w.ctx))
			} else {
				w.server.Do("DEL", "outer")
			}
			w.within(250*ms, "the run's ctx ends", r.ctx.Done())
			require.ErrorIs(w, context.Cause(r.ctx), want)
			require.NoError(w, w.finish(r, 7))
		})
	})
}

// A re-entry ends while its grant goes on.
func TestOnceRunEndsWithAReentryButNotWithAHoldThatWasAlreadyOver(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		past, h, err := rlock.New(c.Client, "past").Lock(w.ctx)
		require.NoError(w, err)
		require.NoError(w, h.Unlock(w.ctx))
		mu := rlock.New(c.Client, "outer")
		held, _, err := mu.Lock(context.WithoutCancel(past))
		require.NoError(w, err)
		again, reentry, err := mu.Lock(held)
		require.NoError(w, err)

		r := w.hang(again, results(c))
		require.NoError(w, r.ctx.Err())
		require.NoError(w, mu.TryDo(r.ctx, func(context.Context) error { return nil }), "the run can re-enter its caller's lock")
		require.NoError(w, reentry.Unlock(w.ctx))
		require.ErrorIs(w, context.Cause(r.ctx), rcoord.ErrNotHeld)
		require.NoError(w, w.finish(r, 7))
	})
}

func TestOnceRunHearsOfItsLossThoughAnotherRunHasBegun(t *testing.T) {
	bubble(t, func(w *world) {
		r := w.hang(w.ctx, results(w.client()))
		time.Sleep(time.Second)
		owner := w.server.Do("ZRANGE", name, "1", "1").Items[0].Text
		w.server.Do("ZADD", name, "0", "the next runner")
		w.server.Do("ZREM", name, owner)
		w.within(250*ms, "the run's ctx ends", r.ctx.Done())
		require.ErrorIs(w, w.finish(r, 7), rcoord.ErrLost)
	})
}

func TestOnceMaxHoldFreesAKeyWhoseFunctionHangs(t *testing.T) {
	bubbles(t, []string{"hangs", "succeeds late"}, func(w *world, function string) {
		const limit = time.Minute
		other := w.client()
		r := w.hang(w.ctx, ronce.New[int64](w.client().Client, "", keep, ronce.WithMaxHold(limit)))
		waiter := ask(w.ctx, other, &loader{})
		w.notFor(limit-ms, "the run's ctx ends", r.ctx.Done())
		w.within(ms, "the run's ctx ends", r.ctx.Done())
		require.ErrorIs(w, context.Cause(r.ctx), rcoord.ErrLost)
		want := int64(7)
		if function == "hangs" {
			want = 1
			w.gets(want, lease, waiter)
		}
		require.ErrorIs(w, w.finish(r, 7), rcoord.ErrLost)
		w.gets(want, promptly, waiter)
		w.gets(want, promptly, ask(w.ctx, w.client(), &loader{}))
	})
}

func TestOnceRunAnswersThoseWhoWaitedBeforeItBeganDespiteForget(t *testing.T) {
	bubbles(t, []string{"during each run", "after each call"}, func(w *world, forget string) {
		clients := []*client{w.client(), w.client(), w.connect(false)}
		var runs atomic.Int64
		var calls []*asking
		for i := range 40 {
			g, a := results(clients[i%3]), &asking{}
			a.call = start(func() (err error) {
				a.run, err = g.Do(w.ctx, name, func(context.Context) (int64, error) {
					run := runs.Add(1)
					time.Sleep(time.Second)
					if forget == "during each run" {
						return run, g.Forget(w.ctx, name)
					}
					return run, nil
				})
				if err == nil && forget == "after each call" {
					err = g.Forget(w.ctx, name)
				}
				return err
			})
			calls = append(calls, a)
		}
		for _, a := range calls {
			w.gets(1, time.Second+2*promptly, a)
		}
		for _, c := range clients {
			require.NoError(w, results(c).Forget(w.ctx, name))
			fresh := &loader{}
			w.gets(1, promptly, ask(w.ctx, c, fresh))
			require.EqualValues(w, 1, fresh.runs.Load(), "a later call does not get the forgotten result")
		}
		require.NoError(w, results(clients[0]).Forget(w.ctx, name))
		time.Sleep(3 * time.Minute)
		require.Empty(w, w.server.Keys())
	})
}

// Each run is forgotten, and callers keep coming.
func TestOnceCallerWaitsForTwoRunsAtMostAndGetsNoOlderOne(t *testing.T) {
	bubble(t, func(w *world) {
		const takes = time.Second
		clients, epoch := []*client{w.client(), w.client()}, time.Now()
		var calls []*call
		for i := range 100 {
			g := results(clients[i%2])
			calls = append(calls, start(func() error {
				asked := time.Since(epoch)
				read, err := g.Do(w.ctx, name, func(context.Context) (int64, error) {
					read := time.Since(epoch)
					err := g.Forget(w.ctx, name)
					time.Sleep(takes)
					return int64(read), err
				})
				if waited := time.Since(epoch) - asked; time.Duration(read) < asked || waited > 2*(takes+promptly) {
					w.Errorf("a call at %v waited %v for data from %v", asked, waited, time.Duration(read))
				}
				return err
			}))
			time.Sleep(70 * ms)
		}
		for _, c := range calls {
			require.NoError(w, w.returns(3*takes, c))
		}
	})
}

func TestOnceForgetWorksAsUnlockDoes(t *testing.T) {
	bubbles(t, []string{"ended ctx", "during Shutdown", "after Shutdown", "after Close"}, func(w *world, when string) {
		c, l := w.client(), &loader{}
		w.gets(1, promptly, ask(w.ctx, c, l))
		ended, cancel := context.WithCancel(w.ctx)
		cancel()
		switch when {
		case "during Shutdown":
			_, _, err := rlock.New(c.Client, "other").Lock(w.ctx)
			require.NoError(w, err)
			w.shutdown(w.ctx, c)
			time.Sleep(time.Second)
		case "after Shutdown":
			require.NoError(w, c.Shutdown(w.ctx))
		case "after Close":
			require.NoError(w, c.Close())
		}
		require.NoError(w, results(c).Forget(ended, name))
		w.gets(2, promptly, ask(w.ctx, w.client(), l))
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
		require.NoError(w, w.returns(12*time.Second, w.shutdown(w.ctx, c)))
		w.gets(7, promptly, ask(w.ctx, other, retry))
	})
}

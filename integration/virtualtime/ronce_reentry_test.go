package virtualtime_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rlock"
)

// The caller locks an account and calls Do. The function calls code that locks the account again.
func TestOnceShutdownLetsTheFunctionReenterItsCallersLock(t *testing.T) {
	each(t, []string{"alone", "in All", "two at once"}, func(t *testing.T, how string) {
		bubbles(t, []time.Duration{500 * ms, 1500 * ms}, func(w *world, shutdownAfter time.Duration) {
			c, step, retry := w.client(), &loader{takes: time.Second}, &loader{}
			mu := rlock.New(c.Client, "account")
			work := func(ctx context.Context) error { return errorOf(step.load(ctx)) }
			charge := func(ctx context.Context) (int64, error) {
				time.Sleep(time.Second)
				switch how {
				case "in All":
					return 7, rlock.All(mu, rlock.New(c.Client, "other account")).Do(ctx, work)
				case "two at once":
					sibling := start(func() error { return mu.Do(ctx, work) })
					err := mu.Do(ctx, work)
					<-sibling.done
					return 7, errors.Join(err, sibling.err)
				}
				return 7, mu.Do(ctx, work)
			}
			running := start(func() error {
				return mu.Do(w.ctx, func(held context.Context) error { return errorOf(results(c).Do(held, name, charge)) })
			})
			time.Sleep(shutdownAfter)
			waiter := ask(w.ctx, w.client(), retry)
			stopping := start(func() error { return c.Shutdown(w.ctx) })
			require.NoError(w, w.returns(3*time.Second, running))
			require.NoError(w, w.returns(promptly, stopping))
			w.gets(7, promptly, waiter)
			require.Zero(w, retry.runs.Load())
		})
	})
}

func TestOnceReentryThatShutdownSparesStillEnds(t *testing.T) {
	bubbles(t, []string{"with the run", "when it is lost", "at Close"}, func(w *world, when string) {
		c := w.client()
		mu := rlock.New(c.Client, "account")
		outer, _, err := mu.Lock(w.ctx)
		require.NoError(w, err)
		r := w.hang(outer, results(c))
		start(func() error { return c.Shutdown(w.ctx) })
		w.within(promptly, "the caller's held ctx ends", outer.Done())
		_, _, err = mu.Lock(context.WithoutCancel(outer))
		require.ErrorIs(w, err, rcoord.ErrClosed, "a re-entry from outside the function")

		inner, _, err := mu.Lock(context.WithoutCancel(r.ctx))
		require.NoError(w, err)
		w.notFor(2*time.Second, "the held ctx ends", inner.Done())
		want := rcoord.ErrClosed
		switch when {
		case "with the run":
			require.NoError(w, w.finish(r, 7))
		case "when it is lost":
			w.server.Do("DEL", "account")
			want = rcoord.ErrLost
		default:
			require.NoError(w, c.Close())
		}
		w.within(250*ms, "the held ctx ends", inner.Done())
		require.ErrorIs(w, context.Cause(inner), want)
	})
}

package virtualtime_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
)

func TestIsLeaderTurnsFalseBeforeAnotherLeads(t *testing.T) {
	bubbles(t, []outage{blackHole, cut}, func(w *world, o outage) {
		c := w.client()
		first, second := rleader.New(c.Client, name), rleader.New(w.client().Client, name)
		for _, e := range []*rleader.Election{first, second} {
			// It does not heed the end of its term.
			start(func() error { return e.Run(w.ctx, func(context.Context) error { <-w.ctx.Done(); return nil }) })
			time.Sleep(settled)
		}
		time.Sleep(2 * lease)
		require.True(w, first.IsLeader())
		w.begin(o, c)
		for began := time.Now(); !second.IsLeader(); time.Sleep(10 * ms) {
			require.Less(w, time.Since(began), lease+100*ms)
			require.True(w, !first.IsLeader() || w.left(name) > 0)
		}
		require.False(w, first.IsLeader())
	})
}

// The function returns while it leads, and Redis stalls for longer than the lease has left.
func TestLeaderWhoseResignationIsSlowDoesNotRunAgain(t *testing.T) {
	bubble(t, func(w *world) {
		e := rleader.New(w.client().Client, name, rlock.WithWatchdogTTL(2*time.Second))
		var runs atomic.Int64
		err := w.returns(time.Minute, start(func() error {
			return e.Run(w.ctx, func(held context.Context) error {
				if runs.Add(1) > 1 {
					return nil
				}
				if held.Err() != nil || !e.IsLeader() {
					w.Error("it does not lead")
				}
				w.server.Stall(2500 * ms)
				return errLoad
			})
		}))
		require.EqualValues(w, 1, runs.Load(), "runs; Run returned %v", err)
		require.ErrorIs(w, err, errLoad)
	})
}

// With the default lease: an office that was just handed over has 3 s.
func TestSuccessorWhoseResignationIsSlowDoesNotRunAgain(t *testing.T) {
	bubble(t, func(w *world) {
		_, first := w.holdOf(rlock.NewFair(w.client().Client, name).Lock)
		e := rleader.New(w.client().Client, name)
		var runs atomic.Int64
		running := start(func() error {
			return e.Run(w.ctx, func(context.Context) error {
				if runs.Add(1) == 1 {
					w.server.Stall(3200 * ms)
				}
				return nil
			})
		})
		time.Sleep(settled)
		require.NoError(w, first.Unlock(w.ctx))
		err := w.returns(time.Minute, running)
		require.EqualValues(w, 1, runs.Load(), "runs; Run returned %v", err)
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

func TestNextLeaderIsInWithin100msOfTheLeasesEnd(t *testing.T) {
	bubble(t, func(w *world) {
		campaign := func(c *client) <-chan struct{} {
			elected, elect := context.WithCancel(w.ctx)
			start(func() error {
				return rleader.New(c.Client, name).Run(w.ctx, func(ctx context.Context) error {
					elect()
					<-ctx.Done()
					return nil
				})
			})
			return elected.Done()
		}
		first := w.client()
		w.within(settled, "the first leads", campaign(first))
		second := campaign(w.client())
		w.notFor(lease+350*ms, "the second leads", second)
		first.Cut()
		w.notFor(w.left(name), "the second leads", second)
		w.within(100*ms, "the second leads", second)
	})
}

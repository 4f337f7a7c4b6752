package virtualtime_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/rrate"
)

// keepWaiting has so many workers call Wait again and again. stop ends them, and returns how many calls were served.
func (w *world) keepWaiting(l *rrate.Limiter, workers int) (stop func() int64) {
	ctx, cancel := context.WithCancel(w.ctx)
	var served atomic.Int64
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for l.Wait(ctx, 1) == nil {
				served.Add(1)
			}
		})
	}
	return func() int64 {
		cancel()
		running.Wait()
		return served.Load()
	}
}

func TestWaitersOnASlowLinkGetTheWholeRate(t *testing.T) {
	bubbles(t, limiterKinds, func(w *world, k limiterKind) {
		c := w.client()
		l := k.on(c, 10, 10*time.Second)
		w.allow(l, 10)
		c.SetLatency(600*ms, 600*ms)
		stop := w.keepWaiting(l, 30)
		time.Sleep(205 * time.Second)
		require.InDelta(w, 200, stop(), 5)
	})
}

func TestSlowQueryCostsWaitersNoTurn(t *testing.T) {
	bubbles(t, limiterKinds, func(w *world, k limiterKind) {
		l := k.on(w.client(), 1, time.Minute)
		w.allow(l, 1)
		began := time.Now()
		ctx, cancel := context.WithTimeout(w.ctx, 6*time.Minute)
		defer cancel()
		w.server.Stall(1500 * ms)
		var waiters []*call
		for range 5 {
			waiters = append(waiters, waitFor(ctx, l))
		}
		for i, waiter := range waiters {
			require.NoError(w, w.returns(time.Minute+promptly, waiter))
			require.WithinDuration(w, began.Add(time.Duration(i+1)*time.Minute), waiter.at, promptly)
		}
	})
}

func TestReplyHeldUpForUnderASecondDoesNotShiftItsTurn(t *testing.T) {
	bubbles(t, limiterKinds, func(w *world, k limiterKind) {
		slow := w.client()
		mine := k.on(slow, 1, time.Second)
		theirs := k.on(w.client(), 1, time.Second)
		w.allow(mine, 1)
		slow.SetLatency(virtual.Latency, 800*ms)
		late := waitFor(w.ctx, mine)
		slow.SetLatency(virtual.Latency, virtual.Latency)
		next := waitFor(w.ctx, theirs)
		require.NoError(w, w.returns(time.Minute, late))
		require.NoError(w, w.returns(time.Minute, next))
		require.GreaterOrEqual(w, next.at.Sub(late.at), time.Second-promptly)
	})
}

func TestTurnThatPassedWhileItsReplyWasHeldUpIsBookedAgain(t *testing.T) {
	bubbles(t, limiterKinds, func(w *world, k limiterKind) {
		slow := w.client()
		mine := k.on(slow, 1, time.Second)
		theirs := k.on(w.client(), 1, time.Second)
		w.allow(mine, 1)
		slow.SetLatency(virtual.Latency, 1500*ms)
		late := waitFor(w.ctx, mine)
		slow.SetLatency(virtual.Latency, virtual.Latency)
		next := waitFor(w.ctx, theirs)
		require.NoError(w, w.returns(time.Minute, late))
		require.NoError(w, w.returns(time.Minute, next))
		require.GreaterOrEqual(w, late.at.Sub(next.at), time.Second-promptly)
	})
}

// The calls that come just after a deploy has lowered the limit can book no turn. Later ones can.
func TestWaitersFromADeployAreNotStarvedByLaterOnes(t *testing.T) {
	bubbles(t, limiterKinds, func(w *world, k limiterKind) {
		w.allow(k.on(w.client(), 20, time.Second), 20)
		low := k.on(w.client(), 10, time.Second)
		var early []*call
		for range 40 {
			early = append(early, start(func() error { return low.Wait(w.ctx, 1) }))
		}
		time.Sleep(1100 * ms)
		stop := w.keepWaiting(low, 20)
		defer stop()

		// Sixty calls are waiting, which is six seconds' worth.
		time.Sleep(8 * time.Second)
		unserved := 0
		for _, waiter := range early {
			select {
			case <-waiter.done:
				require.NoError(w, waiter.err)
			default:
				unserved++
			}
		}
		require.Zero(w, unserved)
	})
}

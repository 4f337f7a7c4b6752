package virtualtime_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

// After ErrGap the subscription is live, so a later message must arrive, or another gap must be reported.
func TestMessagePublishedAfterTheGapOfAFailoverIsNotLostSilently(t *testing.T) {
	bubbles(t, []time.Duration{100 * ms, 500 * ms, 900 * ms}, func(w *world, offset time.Duration) {
		defer w.server.Close()
		e := &endpoint{world: w, switchover: switchover{owned: true}, next: virtual.NewServer()}
		sub, err := pubsub.New(e.client().Client, name).Subscribe(w.ctx)
		require.NoError(w, err)
		time.Sleep(offset)
		topic := pubsub.New(e.client().Client, name)
		require.NoError(w, errorOf(topic.Publish(w.ctx, "before")))
		require.NoError(w, errorOf(sub.Next(w.ctx)))
		e.move()
		require.ErrorIs(w, errorOf(sub.Next(w.ctx)), pubsub.ErrGap)

		published := 0
		for range 200 {
			require.NoError(w, errorOf(topic.Publish(w.ctx, "after")))
			published++
			time.Sleep(10 * ms)
		}
		ctx, cancel := context.WithTimeout(w.ctx, 10*time.Second)
		defer cancel()
		for received := range published {
			_, err := sub.Next(ctx)
			if errors.Is(err, pubsub.ErrGap) {
				return
			}
			require.NoError(w, err, "%d of %d messages arrived, and no gap was reported", received, published)
		}
	})
}

type staleness struct{ replicas, idle int }

// The server is up the whole time. Only the connections that the client had are gone.
func TestCallsAreServedAfterConnectionsAreResetWhateverIsInThePool(t *testing.T) {
	bubbles(t, []staleness{{0, 0}, {0, 32}, {1, 0}, {1, 8}, {1, 32}}, func(w *world, s staleness) {
		w.server.SetReplicas(s.replicas)
		c := w.inUse(byInfo)
		w.fillPool(c, s.idle)
		c.Kill()
		stock := rsemaphore.NewCounter(c.Client, name)
		for i := range 20 {
			assert.NoError(w, w.returns(4*time.Second, w.tryLock(c, strconv.Itoa(i))), "lock %d", i)
			assert.NoError(w, stock.Add(w.ctx, 1), "add %d", i)
			time.Sleep(50 * ms)
		}
	})
}

// A client that only reads gets no READONLY and takes no census, so nothing makes it leave the old primary.
func TestReadersFollowAMovingAddress(t *testing.T) {
	bubbles(t, []string{"Available", "Leader", "Watch"}, func(w *world, what string) {
		defer w.server.Close()
		e := &endpoint{world: w, switchover: switchover{owned: true}, next: virtual.NewServer()}
		writer := e.client()
		reader := e.client()
		require.NoError(w, rsemaphore.NewCounter(writer.Client, "stock").Add(w.ctx, 5))
		stock := rsemaphore.NewCounter(reader.Client, "stock")
		require.NoError(w, errorOf(stock.Available(w.ctx)))
		election := rleader.New(reader.Client, "election")
		var watched atomic.Value
		if what == "Watch" {
			start(func() error {
				for leader := range election.Watch(w.ctx) {
					watched.Store(leader.Label)
				}
				return nil
			})
		}
		time.Sleep(time.Second)
		e.move()
		time.Sleep(5 * time.Second)
		require.NoError(w, rsemaphore.NewCounter(writer.Client, "stock").TryAcquire(w.ctx, 5))
		start(func() error {
			return rleader.New(writer.Client, "election", rlock.WithLabel("new")).Run(w.ctx, func(ctx context.Context) error {
				<-ctx.Done()
				return nil
			})
		})
		time.Sleep(time.Minute)
		switch what {
		case "Available":
			left, err := stock.Available(w.ctx)
			require.NoError(w, err)
			require.Zero(w, left)
		case "Leader":
			leader, err := election.Leader(w.ctx)
			require.NoError(w, err)
			require.Equal(w, "new", leader.Label)
		default:
			require.Equal(w, "new", watched.Load())
		}
	})
}

// docs/operations.md says that such a call waits 7 s at most.
func TestHeldBackCallEndsAtItsDeadline(t *testing.T) {
	bubbles(t, []time.Duration{0, 300 * ms, 600 * ms}, func(w *world, offset time.Duration) {
		w.server.SetReplicas(6)
		c, _ := w.underSentinel([]string{"primary"}, true)
		require.NoError(w, w.returns(settled, w.tryLock(c, "warm-up")))
		time.Sleep(noticed)
		for i := range 5 {
			time.AfterFunc(time.Duration(i)*1800*ms, func() { w.server.SetReplicas(5 - i) })
		}
		time.Sleep(time.Second + offset)
		adding := start(func() error { return rsemaphore.NewCounter(c.Client, name).Add(w.ctx, 1) })
		w.within(7*time.Second+settled, "the call returns", adding.done)
	})
}

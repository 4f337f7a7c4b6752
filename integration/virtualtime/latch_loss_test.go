package virtualtime_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/rcountdown"
)

// sightings are the ways in which a handle learns of a running count. The first sets it.
var sightings = []string{"TrySetCount", "a refused TrySetCount", "Count", "CachedCount", "Done", "CountDown"}

// latchSeenBy returns a handle that has seen a running count in the given way.
func (w *world) latchSeenBy(sighting string, opts ...rcountdown.Option) *rcountdown.Latch {
	l := rcountdown.New(w.client().Client, name, opts...)
	if sighting != "TrySetCount" {
		require.NoError(w, errorOf(rcountdown.New(w.client().Client, name).TrySetCount(w.ctx, 3)))
	}
	switch sighting {
	case "Count":
		require.NoError(w, errorOf(l.Count(w.ctx)))
	case "CachedCount":
		require.NoError(w, errorOf(l.CachedCount(w.ctx)))
	case "Done":
		require.NoError(w, l.Done(w.ctx, "east"))
	case "CountDown":
		require.NoError(w, l.CountDown(w.ctx))
	default:
		require.NoError(w, errorOf(l.TrySetCount(w.ctx, 3)))
	}
	return l
}

// flush has Redis lose everything, and lets the caches hear of it.
func (w *world) flush() {
	w.server.Do("FLUSHALL")
	time.Sleep(2 * time.Second)
}

func (w *world) requireLostLatch(l *rcountdown.Latch) {
	w.Helper()
	require.ErrorIs(w, errorOf(l.CachedCount(w.ctx)), rcountdown.ErrAborted)
	require.ErrorIs(w, errorOf(l.Count(w.ctx)), rcountdown.ErrAborted)
	require.ErrorIs(w, l.Wait(w.ctx), rcountdown.ErrAborted)
	require.ErrorIs(w, l.Done(w.ctx, "west"), rcountdown.ErrNotSet)
}

func (w *world) requireOpenLatch(l *rcountdown.Latch) {
	w.Helper()
	time.Sleep(2 * time.Second) // For the cache.
	cached, err := l.CachedCount(w.ctx)
	require.NoError(w, err)
	count, err := l.Count(w.ctx)
	require.NoError(w, err)
	require.Zero(w, cached+count)
	require.NoError(w, l.Wait(w.ctx))
}

func TestLatchThatRedisHasLostDoesNotOpenToAHandleThatSawIt(t *testing.T) {
	bubbles(t, sightings, func(w *world, sighting string) {
		l := w.latchSeenBy(sighting)
		w.flush()
		w.requireLostLatch(l)

		other := rcountdown.New(w.client().Client, name)
		require.NoError(w, errorOf(other.TrySetCount(w.ctx, 1)))
		require.NoError(w, other.CountDown(w.ctx))
		w.requireOpenLatch(l)
	})
}

func TestLatchWhoseCountIsEvictedDoesNotOpenToAHandleThatSawIt(t *testing.T) {
	bubbles(t, sightings, func(w *world, sighting string) {
		l := w.latchSeenBy(sighting)
		w.server.Do("DEL", name)
		time.Sleep(2 * time.Second) // For the cache.
		w.requireLostLatch(l)
	})
}

func TestLatchThatJavaTakesToZeroOpensToAHandleThatSawIt(t *testing.T) {
	bubbles(t, sightings, func(w *world, sighting string) {
		l := w.latchSeenBy(sighting, rcountdown.WithRedisson())
		w.server.Do("DEL", name) // All that Java leaves for those who were not listening.
		w.requireOpenLatch(l)
		require.NoError(w, l.Done(w.ctx, "east"), "a job that is delivered again")
	})
}

func TestLatchThatOnlyJavaHasWrittenIsRememberedFromTheCache(t *testing.T) {
	bubbles(t, []string{"zero", "loss"}, func(w *world, end string) {
		w.server.Do("SET", name, "2")
		l := rcountdown.New(w.client().Client, name, rcountdown.WithRedisson())
		require.NoError(w, errorOf(l.CachedCount(w.ctx)))
		if end == "loss" {
			w.flush()
			w.requireLostLatch(l)
			return
		}
		w.server.Do("DEL", name)
		w.requireOpenLatch(l)
	})
}

// A promoted replica that lacks the last round still has the one before it, which reached zero.
func TestLatchThatRedisHasRolledBackDoesNotOpen(t *testing.T) {
	bubble(t, func(w *world) {
		l, meta := rcountdown.New(w.client().Client, name), keys.Stem(name)+"meta"
		require.NoError(w, errorOf(l.TrySetCount(w.ctx, 1)))
		require.NoError(w, l.CountDown(w.ctx))
		earlier := w.server.Do("HGET", meta, "round").Text
		require.NoError(w, errorOf(l.TrySetCount(w.ctx, 1)))
		w.server.Do("DEL", name)
		w.server.Do("HSET", meta, "round", earlier, "count", "0")
		w.requireLostLatch(l)
	})
}

func TestLatchWhoseWaiterSawItsKeyGoStaysShutUntilDeleted(t *testing.T) {
	bubble(t, func(w *world) {
		l := w.latchSeenBy("TrySetCount")
		waiting := start(func() error { return l.Wait(w.ctx) })
		time.Sleep(settled)
		w.server.Do("DEL", name)
		require.ErrorIs(w, w.returns(2*heartbeat, waiting), rcountdown.ErrAborted)
		w.requireLostLatch(l)
		require.NoError(w, errorOf(l.Delete(w.ctx)))
		w.requireOpenLatch(l)
	})
}

func TestLatchKeepsTheEndThatItSawThroughALoss(t *testing.T) {
	bubbles(t, []string{"zero", "abort", "delete"}, func(w *world, end string) {
		l := rcountdown.New(w.client().Client, name)
		require.NoError(w, errorOf(l.TrySetCount(w.ctx, 1)))
		switch end {
		case "zero":
			require.NoError(w, l.CountDown(w.ctx))
		case "abort":
			require.NoError(w, l.Abort(w.ctx, "east failed"))
		case "delete":
			require.NoError(w, errorOf(l.Delete(w.ctx)))
		}
		w.flush()
		if end != "abort" {
			w.requireOpenLatch(l)
			return
		}
		require.ErrorContains(w, l.Wait(w.ctx), "east failed")
		left, err := l.CachedCount(w.ctx)
		require.NoError(w, err)
		require.EqualValues(w, 1, left)
	})
}

func TestReportToALatchIsRefusedOnlyWhenThereIsNoCount(t *testing.T) {
	bubbles(t, []string{"never set", "deleted", "forgotten", "zero", "aborted", "expired"}, func(w *world, state string) {
		l := rcountdown.New(w.client().Client, name, rcountdown.WithTTL(time.Minute))
		if state != "never set" {
			require.NoError(w, errorOf(l.TrySetCount(w.ctx, 1)))
		}
		want := rcountdown.ErrNotSet
		switch state {
		case "deleted":
			require.NoError(w, errorOf(l.Delete(w.ctx)))
		case "forgotten":
			require.NoError(w, l.Done(w.ctx, "east"))
			w.flush()
		case "zero":
			want = l.Done(w.ctx, "east")
			require.NoError(w, want)
		case "aborted":
			want = l.Abort(w.ctx, "west failed")
			require.NoError(w, want)
		case "expired":
			time.Sleep(2 * time.Minute)
			want = nil
		}
		for _, handle := range []*rcountdown.Latch{l, rcountdown.New(w.client().Client, name)} {
			require.ErrorIs(w, handle.Done(w.ctx, "east"), want)
			require.ErrorIs(w, handle.CountDown(w.ctx), want)
			require.ErrorIs(w, handle.Abort(w.ctx, "late"), want)
		}
	})
}

func TestLatchWhoseCountIsEvictedAsItsWaiterSubscribesOpensOnlyWithJava(t *testing.T) {
	bubbles(t, []bool{false, true}, func(w *world, java bool) {
		var opts []rcountdown.Option
		want := rcountdown.ErrAborted
		if java {
			opts = append(opts, rcountdown.WithRedisson())
			want = nil
		}
		c := w.client()
		l := rcountdown.New(c.Client, name, opts...)
		require.NoError(w, errorOf(l.TrySetCount(w.ctx, 3)))
		require.NoError(w, errorOf(l.Count(w.ctx))) // The script is loaded.
		waiting := start(func() error { return l.Wait(w.ctx) })
		time.Sleep(roundTrip) // It has seen the count running.
		w.server.Do("DEL", name)
		require.ErrorIs(w, w.returns(promptly, waiting), want)
		require.ErrorIs(w, l.Wait(w.ctx), want)
	})
}

func TestLatchRemembersEachNewCountThatItsCacheShows(t *testing.T) {
	bubbles(t, []string{"unseen zero", "abort"}, func(w *world, firstEnd string) {
		l := w.latchSeenBy("CachedCount")
		other := rcountdown.New(w.client().Client, name)
		if firstEnd == "abort" {
			require.NoError(w, l.Abort(w.ctx, "east failed"))
		} else {
			for range 3 {
				require.NoError(w, other.CountDown(w.ctx))
			}
		}
		require.NoError(w, errorOf(other.TrySetCount(w.ctx, 5)))
		time.Sleep(2 * time.Second) // For the cache.
		count, err := l.CachedCount(w.ctx)
		require.NoError(w, err)
		require.EqualValues(w, 5, count)

		w.server.Do("DEL", name)
		time.Sleep(2 * time.Second)
		w.requireLostLatch(l)
	})
}

// A waiter in another process has a handle of its own. Redis still has the record of the count.
func TestLatchWhoseCountIsEvictedOpensToANewHandleOnlyWithJava(t *testing.T) {
	bubble(t, func(w *world) {
		w.latchSeenBy("TrySetCount")
		w.server.Do("DEL", name)
		c := w.client().Client
		require.ErrorIs(w, rcountdown.New(c, name).Wait(w.ctx), rcountdown.ErrAborted)
		require.ErrorIs(w, errorOf(rcountdown.New(c, name).Count(w.ctx)), rcountdown.ErrAborted)
		require.ErrorIs(w, rcountdown.New(c, name).Done(w.ctx, "east"), rcountdown.ErrNotSet)
		w.requireOpenLatch(rcountdown.New(c, name, rcountdown.WithRedisson()))

		require.NoError(w, errorOf(rcountdown.New(c, name).Delete(w.ctx)))
		w.requireOpenLatch(rcountdown.New(c, name))
	})
}

func subscribing(args []string) bool { return args[0] == "SUBSCRIBE" }

func TestLatchThatIsLostAsItsWaiterSubscribesDoesNotOpen(t *testing.T) {
	bubble(t, func(w *world) {
		w.shut(primitives.Latch, w.client(), name)
		c := w.client()
		subscription := c.Trap(virtual.HoldRequest, subscribing)
		waiting := startAcquire(w.ctx, primitives.Latch, c, name)
		subscription.Request() // It has seen the count running.
		c.Cut()
		w.notFor(20*time.Second, "the call returns", waiting.done)
		w.server.Restart()
		c.Heal()
		require.ErrorIs(w, w.returns(2*heartbeat, waiting), rcountdown.ErrAborted)
	})
}

func TestLatchWaitThatEndsAsItSubscribesIsNotAcquired(t *testing.T) {
	bubble(t, func(w *world) {
		w.shut(primitives.Latch, w.client(), name)
		c := w.client()
		c.Trap(virtual.HoldRequest, subscribing)
		ctx, cancel := context.WithTimeout(w.ctx, time.Second)
		defer cancel()
		err := w.returns(time.Second, startAcquire(ctx, primitives.Latch, c, name))
		require.ErrorIs(w, err, context.DeadlineExceeded)
		require.ErrorIs(w, err, rcoord.ErrNotAcquired)
	})
}

func TestLatchFailsItsWaitersWhenItExpires(t *testing.T) {
	bubble(t, func(w *world) {
		require.NoError(w, errorOf(rcountdown.New(w.client().Client, name, rcountdown.WithTTL(5500*ms)).TrySetCount(w.ctx, 1)))
		waiting := w.queue(primitives.Latch, w.client())
		w.notFor(w.left(name)-ms, "the wait ends", waiting.done)
		require.ErrorIs(w, w.returns(100*ms, waiting), rcountdown.ErrExpired)
	})
}

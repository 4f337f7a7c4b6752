package virtualtime_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/rlock"
)

// called matches the script of a name.
func called(script string) virtual.Match {
	return func(args []string) bool { return virtual.Script(name)(args) && slices.Contains(args, script) }
}

// unwanted returns a hold that has asked, and been left alone.
func (w *world) unwanted(m *rlock.Mutex) *rlock.Hold {
	w.Helper()
	_, h := w.holdOf(m.Lock)
	w.notFor(10*time.Second+100*ms, "the hold is wanted", h.Wanted())
	return h
}

func TestHolderIsWantedPromptly(t *testing.T) {
	each(t, primitives.With(primitives.Reentrant), func(t *testing.T, waiter primitive) {
		bubbles(t, []string{"here", "elsewhere", "without tracking", "messages lost", "other kind"}, func(w *world, where string) {
			c, mutex, limit := w.connect(where != "without tracking"), rlock.New, 2*promptly
			if waiter.Is(primitives.Queued) == (where == "other kind") {
				mutex = rlock.NewSetNX
			}
			h, from := w.unwanted(mutex(c.Client, name)), w.client()
			switch where {
			case "here":
				from = c
			case "without tracking":
				limit += 250 * ms
			case "messages lost":
				c.DropPushes(true)
				fallthrough
			case "other kind":
				limit += heartbeat
			}
			startAcquire(w.ctx, waiter, from, name)
			w.within(limit, "the hold is wanted", h.Wanted())
		})
	})
}

func TestHolderThatWasPassedTheLockIsWantedAfresh(t *testing.T) {
	bubble(t, func(w *world) {
		m := rlock.New(w.client().Client, name)
		_, first := w.holdOf(m.Lock)
		var second *rlock.Hold
		locking := start(func() (err error) { _, second, err = m.Lock(w.ctx); return err })
		time.Sleep(ms)
		require.NoError(w, first.Unlock(w.ctx))
		require.NoError(w, w.returns(0, locking))
		stale := first.Wanted()
		third := start(func() error { return m.Do(w.ctx, func(context.Context) error { return nil }) })
		w.within(5*ms+2*promptly, "the hold is wanted by the end of the turn", second.Wanted())
		w.notFor(time.Second, "a hold that is over is wanted", stale)
		require.NoError(w, second.Unlock(w.ctx))
		require.NoError(w, w.returns(promptly, third))
	})
}

func TestWaiterThatDiedOrLeftDoesNotWantTheLock(t *testing.T) {
	bubbles(t, mutexes, func(w *world, p primitive) {
		_, h := w.holdOf(rlock.New(w.client().Client, name).Lock)
		dying := w.client()
		w.queue(p, dying)
		ctx, cancel := context.WithTimeout(w.ctx, 3500*ms)
		defer cancel()
		leaving := startAcquire(ctx, primitives.Lock, w.client(), name)
		dying.Cut()
		require.Error(w, w.returns(3500*ms, leaving))
		time.Sleep(promptly)
		w.notFor(time.Minute, "the hold is wanted", h.Wanted())
	})
}

func TestWantedRidesOutAnOutage(t *testing.T) {
	bubbles(t, outages, func(w *world, o outage) {
		c := w.client()
		h, other := w.unwanted(rlock.New(c.Client, name, rlock.WithFixedTTL(time.Hour))), w.client()
		end := w.begin(o, c)
		w.notFor(time.Minute, "the hold is wanted", h.Wanted())
		end()
		startAcquire(w.ctx, primitives.Lock, other, name)
		w.within(5*time.Second, "the hold is wanted", h.Wanted())
	})
}

func TestOnlyAHolderThatAsksPaysForWanted(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		m := rlock.New(c.Client, name)
		asks := func() int {
			c.Requests(called("wanted"))
			time.Sleep(time.Minute)
			return len(c.Requests(called("wanted")))
		}
		_, h := w.holdOf(m.Lock)
		require.Zero(w, asks())
		require.Equal(w, h.Wanted(), h.Wanted())
		require.InDelta(w, 60, asks(), 2)
		require.NoError(w, h.Unlock(w.ctx))
		require.Zero(w, asks())

		h = w.unwanted(m)
		w.queue(primitives.Lock, w.client())
		w.within(0, "the hold is wanted", h.Wanted())
		require.Zero(w, asks())
	})
}

// A client that waits behind Java subscribes to Redisson's channel, where Wanted looks for Java's waiters.
func TestHolderThatWaitedBehindJavaIsNotWantedByItself(t *testing.T) {
	bubble(t, func(w *world) {
		w.server.Do("HSET", name, "0b5e8a52-6f0c-4a57-9d0e-3c1f5d7a9b21:1", "1")
		w.server.Do("PEXPIRE", name, "2000")
		_, h := w.holdOf(rlock.New(w.client().Client, name).Lock)
		w.notFor(10*time.Second, "the hold is wanted", h.Wanted())
	})
}

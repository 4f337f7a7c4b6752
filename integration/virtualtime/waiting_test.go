package virtualtime_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/virtual"
)

func TestReleaseWakesTheNextWaiter(t *testing.T) {
	bubbles(t, waitable, func(w *world, p primitive) {
		open, waiting := w.shut(p, w.client(), name), w.queue(p, w.client())
		limit := promptly
		if !p.Is(primitives.Queued) {
			limit += 15 * ms // The gap that is left for pollers.
		}
		open()
		w.in(limit, waiting)
	})
}

func TestLostWakeUpCostsOneHeartbeat(t *testing.T) {
	bubbles(t, waitable, func(w *world, p primitive) {
		c := w.client()
		open, waiting := w.shut(p, w.client(), name), w.queue(p, c)
		c.DropPushes(true)
		open()
		w.in(heartbeat, waiting)
	})
}

func TestWaitingCostsAboutOneHeartbeatASecondForEachName(t *testing.T) {
	bubbles(t, waitable, func(w *world, p primitive) {
		const names, callers, seconds = 3, 4, 30
		holder, c := w.client(rcoord.WithWatchdogTTL(time.Hour)), w.client()
		for i := range names {
			w.shut(p, holder, name+strconv.Itoa(i))
			for range callers {
				startAcquire(w.ctx, p, c, name+strconv.Itoa(i))
			}
		}
		time.Sleep(time.Second)
		// Keep-alives and the look for a replica are sent whether or not anybody waits.
		notPing := func(args []string) bool { return args[0] != "PING" && args[0] != "HELLO" && args[0] != "INFO" }
		c.Requests(notPing)
		time.Sleep(seconds * time.Second)
		require.InEpsilon(w, names*seconds, len(c.Requests(notPing)), 0.15)
	})
}

func TestHeartbeatIsAThirdOfAShorterLease(t *testing.T) {
	bubbles(t, queued, func(w *world, p primitive) {
		w.shut(p, w.client(), name)
		c := w.client(rcoord.WithWatchdogTTL(600 * ms))
		w.queue(p, c)
		c.Requests(virtual.Script(name))
		time.Sleep(30 * 200 * ms)
		require.InEpsilon(w, 30, len(c.Requests(virtual.Script(name))), 0.15)
	})
}

func TestConnectionsDoNotGrowWithNamesOrWaiters(t *testing.T) {
	bubble(t, func(w *world) {
		holder, c, names := w.client(), w.client(), 0
		waitOn := func(more int) int {
			for range more {
				p, name := waitable[names%len(waitable)], name+strconv.Itoa(names)
				names++
				w.shut(p, holder, name)
				startAcquire(w.ctx, p, c, name)
				startAcquire(w.ctx, p, c, name)
			}
			time.Sleep(3 * heartbeat)
			return c.Connections()
		}
		few := waitOn(40)
		require.LessOrEqual(w, waitOn(160), few)
	})
}

func TestDeadWaitersDelayTheLivingBy7sAtMost(t *testing.T) {
	each(t, queued, func(t *testing.T, p primitive) {
		bubbles(t, []int{1, 8}, func(w *world, clients int) {
			holder, living := w.client(), w.client()
			doomed := make([]*client, clients)
			for i := range doomed {
				doomed[i] = w.client()
			}
			// The worst is a release just before the dead lose their places.
			for _, deadFor := range []time.Duration{0, 1900 * ms, 2900 * ms} {
				open := w.shut(p, holder, name)
				ctx, cancel := context.WithCancel(w.ctx)
				for _, c := range doomed {
					startAcquire(ctx, p.Rival(), c, name)
					startAcquire(ctx, p.Rival(), c, name)
				}
				time.Sleep(heartbeat - settled + promptly)
				waiting := w.queue(p, living)
				require.Greater(w, w.waiters(), clients)
				for _, c := range doomed {
					c.Cut()
				}
				time.Sleep(deadFor)
				open()
				require.NoError(w, w.in(7*time.Second-deadFor, waiting).release(w.ctx))
				cancel()
				for _, c := range doomed {
					c.Heal()
				}
				time.Sleep(3 * time.Second)
			}
		})
	})
}

func TestWaiterLosesItsPlaceAfter3sOfSilence(t *testing.T) {
	each(t, acquirable.With(primitives.Queued), func(t *testing.T, p primitive) {
		bubbles(t, []time.Duration{3*time.Second - promptly, 3*time.Second + promptly}, func(w *world, silence time.Duration) {
			open, silent := w.shut(p, w.client(), name), w.client()
			w.queue(p, silent)
			second := w.queue(p.Rival(), w.client())
			last := silent.Trap(virtual.DropReply, virtual.Script(name))
			last.Request()
			silent.Cut()
			time.Sleep(silence)
			open()
			if silence > 3*time.Second {
				w.in(promptly, second)
			} else {
				w.notFor(promptly/2, "the second is in", second.done)
				w.in(7*time.Second-silence, second)
			}
		})
	})
}

func TestWaitLastsUntilCtxEndsOrForWithWait(t *testing.T) {
	bubbles(t, waitable, func(w *world, p primitive) {
		w.shut(p, w.client(), name)
		ctx, cancel := context.WithTimeout(w.ctx, 2*lease+350*ms)
		defer cancel()
		waiting := startAcquire(ctx, p, w.client(), name)
		<-ctx.Done()
		require.ErrorIs(w, w.returns(promptly, waiting), context.DeadlineExceeded)
		if !p.Is(primitives.WaitLimit) {
			return
		}
		require.ErrorIs(w, waiting.err, rcoord.ErrNotAcquired)

		waiting = startAcquire(w.ctx, p, w.client(rcoord.WithWait(2500*ms)), name)
		w.notFor(2500*ms-1, "the call returns", waiting.done)
		require.ErrorIs(w, w.returns(promptly, waiting), rcoord.ErrNotAcquired)
	})
}

func TestCancelledWaiterIsGonePromptly(t *testing.T) {
	bubbles(t, acquirable.With(primitives.Queued), func(w *world, p primitive) {
		w.shut(p, w.client(), name)
		ctx, cancel := context.WithCancel(w.ctx)
		startAcquire(ctx, p, w.client(), name)
		time.Sleep(settled)
		require.Equal(w, 1, w.waiters())
		cancel()
		time.Sleep(promptly)
		require.Zero(w, w.waiters())
	})
}

func TestForeignHolderIsWatchedOrPolledEvery100ms(t *testing.T) {
	each(t, mutexes, func(t *testing.T, p primitive) {
		bubbles(t, []string{"tracking", "no tracking"}, func(w *world, mode string) {
			w.server.Do("SET", name, "theirs", "PX", "3600000")
			c := w.connect(mode == "tracking")
			waiting := w.queue(p, c)
			c.Requests(virtual.Script(name))
			time.Sleep(10*time.Second + 30*ms)
			period, limit := heartbeat, promptly
			if mode != "tracking" {
				period, limit = 100*ms, 100*ms+promptly
			}
			require.InEpsilon(w, int(10*time.Second/period), len(c.Requests(virtual.Script(name))), 0.15)
			w.server.Do("DEL", name)
			w.in(limit, waiting)
		})
	})
}

func TestWaiterIsInWithin100msOfAForeignKeysExpiry(t *testing.T) {
	bubbles(t, mutexes, func(w *world, p primitive) {
		w.server.Do("SET", name, "theirs", "PX", "3600000")
		waiting := w.queue(p, w.client())
		w.server.Do("PEXPIRE", name, "30")
		w.notFor(30*ms, "the waiter is in", waiting.done)
		w.in(100*ms, waiting)
	})
}

// Nothing is lost or sent twice: the grant's message only overtakes the join's reply, which comes on another connection.
func TestGrantThatOvertakesItsJoinsReplyCostsTwoScripts(t *testing.T) {
	bubble(t, func(w *world) {
		other, c := w.client(), w.client()
		open := w.shut(primitives.Lock, other, name)
		first := w.queue(primitives.Lock, c) // It subscribes the inbox.
		open()
		require.NoError(w, w.in(promptly, first).release(w.ctx))

		open = w.shut(primitives.Lock, other, name)
		c.Requests(virtual.Script(name))
		c.SetLatency(virtual.Latency, 5*ms)
		waiting := startAcquire(w.ctx, primitives.Lock, c, name)
		time.Sleep(ms)
		c.SetLatency(virtual.Latency, virtual.Latency)
		open()
		require.NoError(w, w.in(settled, waiting).release(w.ctx))
		time.Sleep(time.Minute)

		var left []string
		for _, key := range w.server.Keys() {
			left = append(left, key.Name)
		}
		require.Equal(w, 2, len(c.Requests(virtual.Script(name))), "scripts for one hold; keys a minute later: %q", left)
		require.Empty(w, left)
	})
}

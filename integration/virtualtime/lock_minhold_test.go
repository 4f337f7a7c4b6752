package virtualtime_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/rlock"
)

func TestAcquireThatTriesAgainAfterItsMinimumHoldCameLateKeepsTheUnknownOutcome(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		l := rlock.New(c.Client, name, rlock.WithFixedTTL(200*ms), rlock.WithMinHold(time.Hour))
		require.NoError(w, errorOf(l.Status(w.ctx)))
		c.SetLatency(20*ms, 20*ms)
		acquiring := start(func() error { return l.Do(w.ctx, nothing) })
		for w.left(name) == 0 {
			time.Sleep(ms)
		}
		c.SetLatency(50*ms, 300*ms)
		for w.left(name) <= lease {
			time.Sleep(ms)
		}
		time.Sleep(320 * ms) // The reply has come, and the leave is on its way.
		c.Cut()
		err := w.returns(4*time.Second, acquiring)
		require.Greater(w, w.left(name), lease)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
	})
}

func TestAcquireThatTriesAgainAfterAPauseWithItsMinimumHoldSetKeepsTheUnknownOutcome(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		ctx := &interruption{Context: w.ctx, when: func() bool { return w.left(name) > lease }, fn: func() {
			c.Cut()
			time.Sleep(2 * time.Second)
		}}
		err := rlock.New(c.Client, name, rlock.WithFixedTTL(time.Second), rlock.WithMinHold(time.Hour)).Do(ctx, nothing)
		require.Greater(w, w.left(name), lease)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
	})
}

func TestFailedUnlockWithinTheMinimumHoldIsRetried(t *testing.T) {
	bubble(t, func(w *world) {
		const minimum = time.Minute
		c := w.client()
		_, h, err := rlock.New(c.Client, name, rlock.WithFixedTTL(time.Hour), rlock.WithMinHold(minimum)).Lock(w.ctx)
		require.NoError(w, err)
		c.Cut()
		require.ErrorIs(w, h.Unlock(w.ctx), rcoord.ErrUnavailable)
		c.Heal()
		time.Sleep(heartbeat)
		require.Positive(w, w.left(name))
		require.LessOrEqual(w, w.left(name), minimum)
	})
}

// No lease would end the minimum hold, and the client may be gone before its leave gets through.
func TestAcquireThatShutdownFailsWithItsMinimumHoldSetReportsAnUnknownOutcome(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		m := rlock.New(c.Client, name, rlock.WithMinHold(time.Hour))
		require.NoError(w, errorOf(m.Status(w.ctx)))
		c.SetLatency(400*ms, 400*ms)
		acquiring := start(func() error { return m.Do(w.ctx, nothing) })
		time.Sleep(time.Second) // The join is answered, and the request for the minimum is on its way.
		w.shutDown(c)
		err := w.returns(time.Second, acquiring)
		require.Greater(w, w.left(name), lease)
		require.ErrorIs(w, err, rcoord.ErrClosed)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
	})
}

func TestAcquireThatShutdownFailsAfterTheGrantOfItsMinimumHoldReportsAnUnknownOutcome(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		ctx := w.shutDownOnceGranted(c, func() bool { return w.left(name) > lease })
		err := rlock.New(c.Client, name, rlock.WithMinHold(time.Hour)).Do(ctx, nothing)
		require.ErrorIs(w, err, rcoord.ErrClosed)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
		time.Sleep(promptly)
		require.Zero(w, w.left(name))
	})
}

// The client is closed while the tombstone is on its way, when a leave would still get through in time.
func TestClosedClientAsksForNoMinimumHold(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		l := rlock.New(c.Client, name, rlock.WithMinHold(time.Hour))
		require.NoError(w, rlock.New(c.Client, name).Do(w.ctx, nothing))
		c.Trap(virtual.DropReply, virtual.Script(name))
		c.SetLatency(400*ms, 400*ms)
		acquiring := start(func() error { return l.Do(w.ctx, nothing) })
		for barring := false; !barring; time.Sleep(ms) {
			select {
			case <-acquiring.done:
				w.Fatalf("the call has returned: %v", acquiring.err)
			default:
			}
			barring = slices.ContainsFunc(c.Requests(virtual.Script(name)), func(r virtual.Request) bool { return slices.Contains(r.Args, "m") })
		}
		require.NoError(w, c.Close())
		require.ErrorIs(w, w.returns(3*time.Second, acquiring), rcoord.ErrClosed)
		time.Sleep(lease)
		require.Zero(w, w.left(name), "the acquire failed with: %v", acquiring.err)
	})
}

func TestMinHoldSurvivesAResentAcquireWhoseHoldIsLost(t *testing.T) {
	const short = 1500 * ms
	leases := map[string]rlock.Option{"fixed": rlock.WithFixedTTL(short), "renewed": rlock.WithWatchdogTTL(short)}
	each(t, []string{"fixed", "renewed"}, func(t *testing.T, kind string) {
		bubbles(t, mutexes, func(w *world, p primitive) {
			c := w.client()
			dropped := c.Trap(virtual.DropReply, virtual.Script(name))
			held, h, err := p.NewMutex(c.Client, name, leases[kind], rlock.WithMinHold(time.Hour)).TryLock(w.ctx)
			require.NoError(w, err)
			w.within(0, "the first reply is dropped", dropped.Sprung())
			require.Greater(w, w.left(name), time.Hour-promptly) // The holder could die now.

			c.Cut()
			w.within(short, "the held ctx ends", held.Done())
			require.ErrorIs(w, context.Cause(held), rcoord.ErrLost)
			c.Heal()
			require.ErrorIs(w, h.Unlock(w.ctx), rcoord.ErrLost)
			time.Sleep(time.Hour - short - time.Second)
			require.ErrorIs(w, p.NewMutex(w.client().Client, name).TryDo(w.ctx, nothing), rcoord.ErrNotAcquired)
		})
	})
}

func TestMinHoldLastsExactly(t *testing.T) {
	bubble(t, func(w *world) {
		const period = 45 * time.Second
		require.NoError(w, rlock.New(w.client().Client, name, rlock.WithMinHold(period)).Do(w.ctx, func(context.Context) error {
			time.Sleep(15 * time.Second)
			return nil
		}))
		waiting := startAcquire(w.ctx, primitives.Lock, w.client(), name)
		w.notFor(period-15*time.Second-promptly, "the waiter is in", waiting.done)
		w.in(promptly+100*ms, waiting)
	})
}

func TestAcquireThatReplicasDidNotAcknowledgeHasAnUnknownOutcomeIfNoLeaseWouldUndoIt(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client(rcoord.WithReplicaAck(1, 100*ms))
		l := rlock.New(c.Client, name, rlock.WithMinHold(time.Hour))
		c.SetLatency(20*ms, 20*ms)
		acquiring := start(func() error { return l.Do(w.ctx, nothing) })
		err := w.returns(4*time.Second, acquiring)
		c.Cut() // The leave is on its way.
		time.Sleep(2 * lease)
		require.Greater(w, w.left(name), lease)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
	})
}

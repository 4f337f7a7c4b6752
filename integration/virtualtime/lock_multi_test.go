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
	"github.com/rcoord/rcoord/rlock"
)

// waitForAll has c take the member "first", with a minimum hold of an hour, and wait for the other.
func (w *world) waitForAll(ctx context.Context, c *client) *call {
	w.take(primitives.Lock, w.client())
	all := rlock.All(rlock.New(c.Client, "first", rlock.WithMinHold(time.Hour)), rlock.New(c.Client, name))
	waiting := start(func() error { return all.Do(ctx, nothing) })
	w.notFor(settled, "the call returns", waiting.done)
	return waiting
}

func TestAllThatCannotGiveBackAMinimumHoldReportsAnUnknownOutcome(t *testing.T) {
	bubbles(t, outages, func(w *world, o outage) {
		c := w.client()
		ctx, cancel := context.WithCancel(w.ctx)
		waiting := w.waitForAll(ctx, c)
		w.begin(o, c)
		cancel()
		err := w.returns(4*time.Second, waiting)
		require.Greater(w, w.left("first"), lease)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
	})
}

func TestAllThatGivesBackAMinimumHoldReportsNoDoubt(t *testing.T) {
	bubble(t, func(w *world) {
		ctx, cancel := context.WithCancel(w.ctx)
		waiting := w.waitForAll(ctx, w.client())
		cancel()
		err := w.returns(promptly, waiting)
		require.ErrorIs(w, err, rcoord.ErrNotAcquired)
		require.NotErrorIs(w, err, rcoord.ErrUnknownOutcome)
		require.Zero(w, w.left("first"))
	})
}

// The first member is lost while the second's minimum hold is set and unanswered.
func TestAllThatLosesAMemberKeepsTheUnknownOutcomeOfAnother(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		all := rlock.All(rlock.New(c.Client, "first", rlock.WithFixedTTL(time.Second)), rlock.New(c.Client, name, rlock.WithMinHold(time.Hour)))
		require.NoError(w, errorOf(rlock.New(c.Client, name).Status(w.ctx)))
		c.SetLatency(100*ms, 100*ms)
		acquiring := start(func() error { return all.Do(w.ctx, nothing) })
		time.Sleep(550 * ms)
		c.BlackHole()
		err := w.returns(4*time.Second, acquiring)
		require.Greater(w, w.left(name), lease)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
	})
}

func TestAllThatWaitsFailsWhenAnOutageCostsItAMember(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		w.take(primitives.Lock, w.client())
		all := rlock.All(rlock.New(c.Client, "first"), rlock.New(c.Client, name))
		waiting := start(func() error { return all.Do(w.ctx, nothing) })
		w.notFor(settled, "the call returns", waiting.done)
		c.Cut()
		err := w.returns(lease, waiting)
		require.ErrorIs(w, err, rcoord.ErrUnavailable)
		require.ErrorContains(w, err, "out of reach")
	})
}

// It has waited for the first member and got it. Nobody has the second, and Redis never answers about it.
func TestAllThatHasWaitedDoesNotTakeAnOutageForBusy(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client(rcoord.WithWatchdogTTL(time.Second), rcoord.WithWait(500*ms))
		_, before := w.holdOf(rlock.New(w.client().Client, "first").Lock)
		second := c.Trap(virtual.HoldRequest, virtual.Script(name))
		all := rlock.All(rlock.New(c.Client, "first"), rlock.New(c.Client, name))
		waiting := start(func() error { return all.Do(w.ctx, nothing) })
		w.notFor(settled, "the call returns", waiting.done)
		require.NoError(w, before.Unlock(w.ctx))
		second.Request()
		c.BlackHole()
		require.ErrorIs(w, w.returns(8*time.Second, waiting), rcoord.ErrUnavailable)
	})
}

// The client has known of the outage for half a minute, and is giving back a member when ctx ends.
func TestAllThatKnowsOfAnOutageDoesNotReportBusy(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		_, before := w.holdOf(rlock.New(w.client().Client, "a").Lock)
		w.take(primitives.Lock, w.client())
		ctx, cancel := context.WithCancel(w.ctx)
		defer cancel()
		all := rlock.All(rlock.New(c.Client, "a"), rlock.New(c.Client, "b", rlock.WithFixedTTL(time.Hour)), rlock.New(c.Client, name))
		waiting := start(func() error { return all.Do(ctx, nothing) })
		w.notFor(settled, "the call returns", waiting.done)
		require.NoError(w, before.Unlock(w.ctx))
		time.Sleep(settled)
		c.BlackHole()
		w.notFor(lease, "the call returns", waiting.done)
		cancel()
		require.ErrorIs(w, w.returns(8*time.Second, waiting), rcoord.ErrUnavailable)
	})
}

// Redis answers every request within 20 ms. The wait for "b" uses up the lease of "a", which ends
// before, during or after the round trip for "c".
func TestAllThatWasKeptByAHolderReportsNoOutage(t *testing.T) {
	bubbles(t, every10ms(840*ms, 900*ms), func(w *world, release time.Duration) {
		c := w.client()
		require.NoError(w, rlock.New(c.Client, "c").Do(w.ctx, nothing))
		_, before := w.holdOf(rlock.New(w.client().Client, "b").Lock)
		c.SetLatency(10*ms, 10*ms)
		all := rlock.All(
			rlock.New(c.Client, "a", rlock.WithFixedTTL(time.Second)),
			rlock.New(c.Client, "b"),
			rlock.New(c.Client, "c", rlock.WithWait(100*ms)))
		waiting := start(func() error { return all.Do(w.ctx, nothing) })
		time.Sleep(release)
		require.NoError(w, before.Unlock(w.ctx))
		require.NotErrorIs(w, w.returns(8*time.Second, waiting), rcoord.ErrUnavailable)
	})
}

// Redis is healthy and "b" is free. Its wait ran out long before its turn, and its grant needs confirming.
func TestAllConfirmsAFreeMemberWhoseWaitRanOutLongAgo(t *testing.T) {
	bubbles(t, []string{"plain", "minimum hold", "replica ack"}, func(w *world, how string) {
		var clientOpts []rcoord.Option
		opts := []rlock.Option{rlock.WithWait(100 * ms)}
		switch how {
		case "minimum hold":
			opts = append(opts, rlock.WithMinHold(time.Minute))
		case "replica ack":
			w.server.SetReplicas(1)
			clientOpts = append(clientOpts, rcoord.WithReplicaAck(1, 100*ms))
		}
		c := w.client(clientOpts...)
		_, before := w.holdOf(rlock.New(w.client().Client, "a").Lock)
		all := rlock.All(rlock.New(c.Client, "a"), rlock.New(c.Client, "b", opts...))
		waiting := start(func() error { return all.Do(w.ctx, nothing) })
		w.notFor(2*time.Second, "the call returns", waiting.done)
		require.NoError(w, before.Unlock(w.ctx))
		require.NoError(w, w.returns(settled, waiting))
	})
}

// "a" is re-entered, and the lease of "b" is too short for the round trip for "c". Nobody is in the way.
func TestAllTryThatReentersAHoldThatOnceWaitedReturns(t *testing.T) {
	bubbles(t, []bool{false, true}, func(w *world, waited bool) {
		c := w.client()
		a := rlock.New(c.Client, "a")
		require.NoError(w, a.Do(w.ctx, nothing))
		if waited {
			_, before := w.holdOf(rlock.New(w.client().Client, "a").Lock)
			time.AfterFunc(settled, func() { _ = before.Unlock(w.ctx) })
		}
		held, h, err := a.Lock(w.ctx)
		require.NoError(w, err)
		defer func() { _ = h.Unlock(w.ctx) }()
		c.SetLatency(30*ms, 30*ms)
		all := rlock.All(a, rlock.New(c.Client, "b", rlock.WithFixedTTL(100*ms)), rlock.New(c.Client, "c"))
		require.ErrorIs(w, w.returns(8*time.Second, start(func() error { return all.TryDo(held, nothing) })), rcoord.ErrUnavailable)
	})
}

// It has waited for "a" and got it. Nobody has the last member, and Redis never answers about it.
// "a" is lost to the outage, and ctx ends while "b" is being given back.
func TestAllWhoseLastTryAnOutageCutShortDoesNotReportBusy(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client(rcoord.WithWatchdogTTL(time.Second))
		_, before := w.holdOf(rlock.New(w.client().Client, "a").Lock)
		last := c.Trap(virtual.HoldRequest, virtual.Script(name))
		ctx, cancel := context.WithTimeout(w.ctx, 2*time.Second)
		defer cancel()
		all := rlock.All(rlock.New(c.Client, "a"), rlock.New(c.Client, "b", rlock.WithFixedTTL(time.Hour)), rlock.New(c.Client, name))
		waiting := start(func() error { return all.Do(ctx, nothing) })
		w.notFor(settled, "the call returns", waiting.done)
		require.NoError(w, before.Unlock(w.ctx))
		last.Request()
		c.BlackHole()
		require.NotErrorIs(w, w.returns(8*time.Second, waiting), rcoord.ErrNotAcquired)
	})
}

// Nobody has any member, and Redis answers every request within 20 ms. Taking them all outlasts the wait.
func TestAllConfirmsManyFreeMembersUnderAShortWait(t *testing.T) {
	bubble(t, func(w *world) {
		w.server.SetReplicas(1)
		c := w.client(rcoord.WithReplicaAck(1, 100*ms), rcoord.WithWait(100*ms))
		c.SetLatency(10*ms, 10*ms)
		var members []*rlock.Mutex
		for i := range 50 {
			members = append(members, rlock.New(c.Client, strconv.Itoa(i)))
		}
		require.NoError(w, rlock.All(members...).TryDo(w.ctx, nothing))
		require.NoError(w, rlock.All(members...).Do(w.ctx, nothing))
	})
}

// Redis answers every request within 20 ms. The wait for a goroutine that is inside "b" uses up the
// lease of "a", which ends before, during or after the round trip for "c".
func TestAllThatWasKeptByASiblingReportsNoOutage(t *testing.T) {
	bubbles(t, every10ms(840*ms, 900*ms), func(w *world, release time.Duration) {
		c := w.client()
		b := rlock.New(c.Client, "b")
		require.NoError(w, b.Do(w.ctx, nothing))
		held, outer, err := b.Lock(w.ctx)
		require.NoError(w, err)
		defer func() { _ = outer.Unlock(w.ctx) }()
		_, sibling, err := b.Lock(held)
		require.NoError(w, err)
		c.SetLatency(10*ms, 10*ms)
		all := rlock.All(rlock.New(c.Client, "a", rlock.WithFixedTTL(time.Second)), b, rlock.New(c.Client, "c"))
		waiting := start(func() error { return all.Do(held, nothing) })
		time.Sleep(release)
		require.NoError(w, sibling.Unlock(w.ctx))
		require.NotErrorIs(w, w.returns(8*time.Second, waiting), rcoord.ErrUnavailable)
	})
}

// Three clients take turns at the second member, 600 ms each, and the first lasts less than one pass
// through that queue.
func TestAllWithAShortFirstMemberGetsInWhenTheQueueIsShorter(t *testing.T) {
	bubbles(t, []string{"fixed", "max hold"}, func(w *world, how string) {
		short := map[string]rlock.Option{"fixed": rlock.WithFixedTTL(time.Second), "max hold": rlock.WithMaxHold(time.Second)}[how]
		rush, end := context.WithCancel(w.ctx)
		defer end()
		for range 3 {
			l := rlock.NewFair(w.client().Client, name)
			go func() {
				for rush.Err() == nil {
					_ = l.Do(rush, func(context.Context) error { time.Sleep(600 * ms); return nil })
				}
			}()
		}
		time.Sleep(settled)
		c := w.client()
		all := func(first ...rlock.Option) *call {
			return start(func() error {
				return rlock.All(rlock.NewFair(c.Client, "a", first...), rlock.NewFair(c.Client, name, rlock.WithWait(10*time.Second))).Do(w.ctx, nothing)
			})
		}
		require.NoError(w, w.returns(3*time.Second, all()), "a renewed member keeps the place")
		require.ErrorIs(w, w.returns(11*time.Second, all(short)), rcoord.ErrNotAcquired)
		waiting := all(short)
		time.Sleep(5 * time.Second)
		end()
		require.NoError(w, w.returns(time.Second, waiting))
	})
}

// Redis answers every request within 20 ms. The wait for another client's hold on "b" uses up the
// lease of "a", which ends before, during or after the round trip that confirms the grant of "b".
func TestAllThatLosesAMemberWhileConfirmingTheNextReportsNoOutage(t *testing.T) {
	each(t, []string{"fixed", "acked"}, func(t *testing.T, how string) {
		bubbles(t, every10ms(840*ms, 920*ms), func(w *world, release time.Duration) {
			w.server.SetReplicas(1)
			c := w.client(map[string][]rcoord.Option{"acked": {rcoord.WithReplicaAck(1, 50*ms)}}[how]...)
			b := rlock.New(c.Client, "b", map[string][]rlock.Option{"fixed": {rlock.WithFixedTTL(time.Minute)}}[how]...)
			require.NoError(w, b.Do(w.ctx, nothing))
			_, other, err := rlock.New(w.client().Client, "b").Lock(w.ctx)
			require.NoError(w, err)
			c.SetLatency(10*ms, 10*ms)
			all := rlock.All(rlock.New(c.Client, "a", rlock.WithFixedTTL(time.Second)), b)
			waiting := start(func() error { return all.Do(w.ctx, nothing) })
			time.Sleep(release)
			require.NoError(w, other.Unlock(w.ctx))
			require.NoError(w, w.returns(8*time.Second, waiting))
		})
	})
}

// Redis answers every request within 20 ms. All waits for "b" on the ticket of another goroutine,
// which gives up. The wait uses up the lease of "a", which ends around the round trip for "c".
func TestAllThatInheritsATicketReportsNoOutage(t *testing.T) {
	bubbles(t, every10ms(100*ms, 180*ms), func(w *world, release time.Duration) {
		c := w.client()
		b := rlock.New(c.Client, "b")
		require.NoError(w, b.Do(w.ctx, nothing))
		_, other, err := rlock.New(w.client().Client, "b").Lock(w.ctx)
		require.NoError(w, err)
		ctx, cancel := context.WithCancel(w.ctx)
		defer cancel()
		start(func() error { return b.Do(ctx, nothing) })
		time.Sleep(20 * ms)
		c.SetLatency(10*ms, 10*ms)
		all := rlock.All(rlock.New(c.Client, "a", rlock.WithFixedTTL(200*ms)), b, rlock.New(c.Client, "c"))
		waiting := start(func() error { return all.Do(w.ctx, nothing) })
		time.AfterFunc(50*ms, cancel)
		time.Sleep(release)
		require.NoError(w, other.Unlock(w.ctx))
		require.NotErrorIs(w, w.returns(8*time.Second, waiting), rcoord.ErrUnavailable)
	})
}

// every10ms returns the times from first to last.
func every10ms(first, last time.Duration) (times []time.Duration) {
	for d := first; d <= last; d += 10 * ms {
		times = append(times, d)
	}
	return times
}

func TestAllThatLosesAMemberInAnOutageReportsTheOutage(t *testing.T) {
	bubbles(t, []string{"queued", "confirming"}, func(w *world, where string) {
		_, holder, err := rlock.New(w.client().Client, "b").Lock(w.ctx)
		require.NoError(w, err)
		c := w.client()
		wait := rlock.WithWait(3 * time.Second)
		all := rlock.All(
			rlock.New(c.Client, "a", wait, rlock.WithFixedTTL(3500*ms)),
			rlock.New(c.Client, "b", wait, rlock.WithFixedTTL(time.Minute)))
		waiting := start(func() error { return all.Do(w.ctx, nothing) })
		time.Sleep(settled)
		w.silence(where, c, holder)
		err = w.returns(12*time.Second, waiting)
		require.ErrorIs(w, err, rcoord.ErrUnavailable)
		require.NotErrorIs(w, err, rcoord.ErrNotAcquired)
	})
}

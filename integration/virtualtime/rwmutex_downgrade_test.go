package virtualtime_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/rlock"
)

func (w *world) downgraded(ctx context.Context, write *rlock.Hold) (context.Context, *rlock.Hold) {
	w.Helper()
	held, read, err := write.Downgrade(ctx)
	require.NoError(w, err)
	return held, read
}

func startDowngrade(ctx context.Context, write *rlock.Hold) *call {
	return start(func() error {
		_, _, err := write.Downgrade(ctx)
		return err
	})
}

func TestDowngradeLetsReadersInPromptlyAndIsRenewed(t *testing.T) {
	bubble(t, func(w *world) {
		writing, write := w.holdOf(rlock.NewRW(w.client().Client, name).Lock)
		reads, writes := w.queue(primitives.Reader, w.client()), w.queue(primitives.Writer, w.client())
		reading, read := w.downgraded(writing, write)
		require.NoError(w, w.in(promptly, reads).release(w.ctx))
		w.notFor(3*lease, "the writer is in", writes.done)
		require.NoError(w, reading.Err())
		require.NoError(w, read.Unlock(w.ctx))
		w.in(promptly, writes)
	})
}

func TestDowngradeLengthensNoLimit(t *testing.T) {
	bubbles(t, []string{"fixed", "extended", "longest"}, func(w *world, limit string) {
		option := map[string]rlock.Option{
			"fixed": rlock.WithFixedTTL(time.Minute), "extended": rlock.WithFixedTTL(time.Second), "longest": rlock.WithMaxHold(time.Minute),
		}[limit]
		writing, write := w.holdOf(rlock.NewRW(w.client().Client, name, option).Lock)
		if limit == "extended" {
			require.NoError(w, write.Extend(w.ctx, time.Minute))
		}
		time.Sleep(40 * time.Second)
		reading, _ := w.downgraded(writing, write)
		w.notFor(19*time.Second, "the read ends", reading.Done())
		w.within(time.Second, "the read ends", reading.Done())
		require.ErrorIs(w, context.Cause(reading), rcoord.ErrLost)
		require.Positive(w, w.left(name), "the loss is announced first")
	})
}

func TestDowngradedCtxDerivesFromTheOnePassed(t *testing.T) {
	type key struct{}
	bubbles(t, []string{"held", "held's child", "detached", "held's orphan", "unrelated"}, func(w *world, passed string) {
		rw := rlock.NewRW(w.client().Client, name)
		taken, cancel := context.WithCancelCause(context.WithValue(w.ctx, key{}, "held"))
		defer cancel(nil)
		ctx, write, err := rw.Lock(taken)
		require.NoError(w, err)
		switch passed {
		case "detached":
			ctx = rlock.Detach(ctx)
		case "held's orphan":
			ctx = context.WithoutCancel(ctx)
		case "unrelated":
			ctx = w.ctx
		}
		if passed != "held" {
			var stop func()
			ctx, stop = context.WithTimeout(context.WithValue(ctx, key{}, passed), time.Minute)
			defer stop()
		}
		reading, read := w.downgraded(ctx, write)
		require.Equal(w, passed, reading.Value(key{}))
		w.notFor(59*time.Second, "the read's ctx ends", reading.Done())
		require.NoError(w, rw.TryRDo(reading, func(context.Context) error { return nil }))
		want := context.DeadlineExceeded
		switch passed {
		case "held", "detached":
			want = rcoord.ErrUnknownOutcome // As good a cause as any.
			cancel(want)
			require.Error(w, reading.Err())
		case "held's orphan", "unrelated":
			cancel(nil)
		}
		w.within(time.Second, "the read's ctx ends", reading.Done())
		require.Equal(w, want, context.Cause(reading))
		require.NoError(w, read.Unlock(w.ctx), "cancelling frees no lock")
	})
}

func TestDowngradedCtxCarriesOnlyTheHoldsThatItEndsWith(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		outer, inner := rlock.New(c.Client, "outer"), rlock.New(c.Client, "inner")
		ctx, _ := w.holdOf(outer.Lock)
		ctx, write, err := rlock.NewRW(c.Client, name).Lock(ctx)
		require.NoError(w, err)
		ctx, _, err = inner.Lock(ctx)
		require.NoError(w, err)
		reading, _ := w.downgraded(ctx, write)
		require.NoError(w, errorOf(outer.Fence(reading)))
		require.ErrorIs(w, errorOf(inner.Fence(reading)), rcoord.ErrNotHeld)
		w.server.Do("DEL", "outer")
		w.within(time.Second, "the read's ctx ends", reading.Done())
		require.ErrorIs(w, context.Cause(reading), rcoord.ErrLost)
	})
}

func TestResentDowngradeTakesEffectOnce(t *testing.T) {
	bubbles(t, []virtual.Fault{virtual.DropReply, virtual.HoldRequestAndBreak}, func(w *world, fault virtual.Fault) {
		c := w.client()
		rw := rlock.NewRW(c.Client, name)
		writing, write := w.holdOf(rw.Lock)
		writes := w.queue(primitives.Writer, w.client())
		first := c.Trap(fault, called("downgrade"))
		_, read := w.downgraded(writing, write)
		w.within(0, "the first copy is caught", first.Sprung())
		status, err := rw.Status(w.ctx)
		require.NoError(w, err)
		require.Equal(w, 1, status.Readers)
		w.notFor(time.Second, "the writer is in", writes.done)
		require.NoError(w, read.Unlock(w.ctx))
		successor := w.in(promptly, writes)
		if fault == virtual.HoldRequestAndBreak {
			require.EqualValues(w, -1, first.Deliver().Int)
		}
		require.NoError(w, successor.release(w.ctx))
	})
}

func TestDowngradeThatIsGivenUpFreesTheLock(t *testing.T) {
	bubbles(t, []virtual.Fault{virtual.MuteReply, virtual.HoldRequest}, func(w *world, fault virtual.Fault) {
		c := w.client()
		writing, write := w.holdOf(rlock.NewRW(c.Client, name).Lock)
		only := c.Trap(fault, called("downgrade"))
		ctx, cancel := context.WithTimeout(writing, 200*ms)
		defer cancel()
		err := w.returns(200*ms, startDowngrade(ctx, write))
		require.ErrorIs(w, err, context.DeadlineExceeded)
		require.ErrorIs(w, err, rcoord.ErrUnavailable)
		require.ErrorIs(w, write.Err(), rcoord.ErrNotHeld)
		time.Sleep(5 * time.Second)
		if fault == virtual.HoldRequest {
			only.Deliver()
		}
		require.Empty(w, w.server.Keys())
	})
}

func TestDowngradeInAnOutageFailsInSecondsAndFreesTheLock(t *testing.T) {
	bubbles(t, outages, func(w *world, o outage) {
		c := w.client()
		writing, write := w.holdOf(rlock.NewRW(c.Client, name, rlock.WithFixedTTL(time.Hour)).Lock)
		end := w.begin(o, c)
		require.ErrorIs(w, w.returns(4*time.Second, startDowngrade(writing, write)), rcoord.ErrUnavailable)
		end()
		w.in(5*time.Second, startAcquire(w.ctx, primitives.Writer, w.client(), name))
	})
}

func TestDowngradeThatNoReplicaAcknowledgesFails(t *testing.T) {
	bubble(t, func(w *world) {
		w.server.SetReplicas(1)
		writing, write := w.holdOf(rlock.NewRW(w.client(rcoord.WithReplicaAck(1, 100*ms)).Client, name).Lock)
		w.server.SetReplicas(0)
		require.ErrorIs(w, w.returns(4*time.Second, startDowngrade(writing, write)), rcoord.ErrUnavailable)
		time.Sleep(settled)
		require.Empty(w, w.server.Keys())
	})
}

func TestDowngradeOfALostWriteSaysSo(t *testing.T) {
	bubbles(t, []string{"held", "unrelated"}, func(w *world, passed string) {
		ctx, write := w.holdOf(rlock.NewRW(w.client().Client, name).Lock)
		w.server.Do("DEL", name)
		w.within(time.Second, "the write is lost", ctx.Done())
		if passed == "unrelated" {
			ctx = w.ctx
		}
		require.ErrorIs(w, w.returns(0, startDowngrade(ctx, write)), rcoord.ErrLost)
	})
}

func TestDowngradeAfterCloseLeavesTheHoldToUnlock(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		_, write := w.holdOf(rlock.NewRW(c.Client, name).Lock)
		require.NoError(w, c.Close())
		_, _, err := write.Downgrade(w.ctx)
		require.ErrorIs(w, err, rcoord.ErrClosed)
		require.NoError(w, write.Unlock(w.ctx))
		require.Zero(w, w.left(name))
	})
}

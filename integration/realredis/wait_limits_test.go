package realredis_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
)

// limit is a wait that is meant to run out, well after Redis has first answered.
const limit = 1500 * time.Millisecond

// endsOnTime returns the error of a call that is given limit, and fails the test if it is early or late.
func endsOnTime(t *testing.T, call func() <-chan error) error {
	t.Helper()
	began := time.Now()
	err := harness.AwaitWithin(t, limit+slack, "the call returns", call())
	require.GreaterOrEqual(t, time.Since(began), limit, "returned early: %v", err)
	return err
}

func TestWaitEndedByDeadline(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, f *fixture) {
		f.shut(f.client())
		b := f.client()
		err := endsOnTime(t, func() <-chan error { return f.pass(timeout(t, limit), b) })
		requireOnly(t, err, rcoord.ErrNotAcquired, context.DeadlineExceeded)
		harness.Within(t, claimTTL, "the ticket has gone", func() bool { return f.tickets() == 0 })
	})
}

func TestWaitEndedByCancel(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, f *fixture) {
		f.shut(f.client())
		b, link := f.proxied()
		ctx, cancel := context.WithCancelCause(f.ctx)
		defer cancel(nil)
		pending := f.pass(ctx, b)
		f.awaitParked(link)
		cancel(errWork)

		err := harness.AwaitWithin(t, slack, "the wait ends", pending)
		requireOnly(t, err, rcoord.ErrNotAcquired, context.Canceled)
		require.ErrorIs(t, err, errWork, "the cause")
		harness.Within(t, claimTTL, "the ticket has gone", func() bool { return f.tickets() == 0 })
	})
}

func TestWaitEndedByWithWait(t *testing.T) {
	t.Parallel()
	each(t, waiting.With(primitives.WaitLimit), func(t *testing.T, f *fixture) {
		f.shut(f.client())
		b := f.client(rcoord.WithWait(0))
		requireOnly(t, harness.Await(t, "the client's default ends the wait", f.pass(f.ctx, b)), rcoord.ErrNotAcquired)
		requireOnly(t, endsOnTime(t, func() <-chan error { return f.pass(f.ctx, b, wait(limit)) }), rcoord.ErrNotAcquired)
		harness.Within(t, claimTTL, "the ticket has gone", func() bool { return f.tickets() == 0 })
	})
}

func TestWithWaitDoesNotLimitTheWork(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		h := f.lock(f.gate(f.client(), wait(time.Millisecond)))
		harness.Never(t, moment, "the held ctx ends", h.Ctx.Done())
		f.unlock(h)
	})
}

func TestWaitThatEndsInAnOutageIsNotBusy(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, f *fixture) {
		f.shut(f.client())
		b, link := f.proxied()
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		pending := f.pass(ctx, b)
		f.awaitParked(link)
		link.Cut()
		harness.Never(t, heartbeat+slack, "the outage ends the wait", pending)
		cancel()

		err := harness.AwaitWithin(t, slack, "the wait ends", pending)
		require.ErrorIs(t, err, rcoord.ErrUnavailable)
		require.ErrorIs(t, err, context.Canceled)
		require.NotErrorIs(t, err, rcoord.ErrNotAcquired)
	})
}

func TestDeadlinesHoldOnASilentLink(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	a, link := f.proxied()
	link.BlackHole()
	ctx := timeout(t, moment)
	calls := map[string]<-chan error{"transaction": f.transact(ctx, a), "subscribe": f.trySubscribe(ctx, a)}
	for _, p := range callable {
		calls[p.Name] = f.on(p, p.Name).pass(ctx, a)
	}
	<-ctx.Done()
	for name, pending := range calls {
		// Sooner than the library's own patience with a request.
		err := harness.AwaitWithin(t, slack, name, pending)
		require.ErrorIs(t, err, context.DeadlineExceeded, name)
		require.NotErrorIs(t, err, rcoord.ErrNotAcquired, name)
	}
}

// Such a call sends its first request itself.
func TestCallWithAContextThatNeverEnds(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, f *fixture) {
		ctx := context.WithoutCancel(f.ctx)
		b, link := f.proxied()
		reopen := f.shut(f.client())
		pending := f.pass(ctx, b)
		f.awaitWaiters(1)
		reopen()
		f.passed(pending)

		link.BlackHole()
		require.ErrorIs(t, harness.AwaitWithin(t, harness.Patience, "the call gives up", f.pass(ctx, b)), rcoord.ErrUnavailable)
		link.KillAll()
	})
}

func TestWaitThatRunsOutDuringAYieldGetsTheFreeLock(t *testing.T) {
	t.Parallel()
	each(t, locks, func(_ *testing.T, f *fixture) {
		a, marks := f.client(), f.sibling(f.name, "marks")
		// A yield to foreign waiters lasts a moment. This one outlasts the waits.
		end := strconv.FormatInt(time.Now().Add(long).UnixMilli(), 10)
		f.Do("ZADD", marks, end, "gap", end, "setnx-gap")
		f.Do("PEXPIREAT", marks, end)
		for _, d := range []time.Duration{time.Nanosecond, moment} {
			f.unlock(f.lock(f.gate(a, wait(d))))
		}
		f.awaitFree()
	})
}

package suite

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rsemaphore"
	"github.com/rcoord/rcoord/rwatch"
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

func (s *scene) transact(ctx context.Context, c *rcoord.Client) <-chan error {
	return harness.Go(func() error {
		_, err := rwatch.Do(ctx, c, []string{s.name}, func(context.Context, *rwatch.Tx) error { return nil })
		return err
	})
}

func (s *scene) trySubscribe(ctx context.Context, c *rcoord.Client) <-chan error {
	return harness.Go(func() error {
		_, err := pubsub.New(c, s.name).Subscribe(ctx)
		return err
	})
}

func TestTryOnAHeldNameIsBusy(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		reopen := s.shut(s.client())
		g := s.gate(s.client())
		h, err := g.tryLock(s.ctx)
		requireOnly(t, err, rcoord.ErrNotAcquired)
		failure, ok := errors.AsType[*rcoord.AcquireError](err)
		require.True(t, ok)
		require.Equal(t, s.name, failure.Name)
		require.Same(t, s.ctx, h.ctx, "the caller's ctx")
		require.True(t, isClosed(h.Done()))
		requireOnly(t, h.unlock(s.ctx), rcoord.ErrNotHeld)

		err = g.tryDo(s.ctx, func(context.Context) error { return errWork })
		requireOnly(t, err, rcoord.ErrNotAcquired)
		require.NotErrorIs(t, err, errWork)
		require.Zero(t, s.tickets())
		reopen()
		require.NoError(t, g.tryDo(s.ctx, nothing))
	})
}

func TestTryOnAnEmptyCounterIsBusy(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), counter)
	requireOnly(t, rsemaphore.NewCounter(s.client(), s.name).TryAcquire(s.ctx, 1), rcoord.ErrNotAcquired)
}

func TestStoppedServerIsUnavailable(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.Private(t, harness.Spec{}), mutex)
	a := s.client()
	for _, node := range s.Nodes() {
		node.Kill()
	}
	calls := map[string]<-chan error{"transaction": s.transact(s.ctx, a), "subscribe": s.trySubscribe(s.ctx, a)}
	for _, p := range waiting {
		calls[p.name] = s.on(p, p.name).pass(s.ctx, a)
	}
	for _, p := range leased {
		calls["try "+p.name] = harness.Go(func() error { return p.open(a, s.name).tryDo(s.ctx, nothing) })
	}
	for name, pending := range calls {
		err := harness.AwaitWithin(t, harness.Promptly+slack, name, pending)
		require.ErrorIs(t, err, rcoord.ErrUnavailable, name)
		require.NotErrorIs(t, err, rcoord.ErrNotAcquired, name)
	}
}

func TestWaitEndedByDeadline(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, s *scene) {
		s.shut(s.client())
		b := s.client()
		err := endsOnTime(t, func() <-chan error { return s.pass(timeout(t, limit), b) })
		requireOnly(t, err, rcoord.ErrNotAcquired, context.DeadlineExceeded)
		harness.Within(t, claimTTL, "the ticket has gone", func() bool { return s.tickets() == 0 })
	})
}

func TestWaitEndedByCancel(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, s *scene) {
		s.shut(s.client())
		b, link := s.proxied()
		ctx, cancel := context.WithCancelCause(s.ctx)
		defer cancel(nil)
		pending := s.pass(ctx, b)
		s.awaitParked(link)
		cancel(errWork)

		err := harness.AwaitWithin(t, slack, "the wait ends", pending)
		requireOnly(t, err, rcoord.ErrNotAcquired, context.Canceled)
		require.ErrorIs(t, err, errWork, "the cause")
		harness.Within(t, claimTTL, "the ticket has gone", func() bool { return s.tickets() == 0 })
	})
}

func TestWaitEndedByWithWait(t *testing.T) {
	t.Parallel()
	each(t, waiting.but(latch), func(t *testing.T, s *scene) {
		s.shut(s.client())
		b := s.client(rcoord.WithWait(0))
		requireOnly(t, harness.Await(t, "the client's default ends the wait", s.pass(s.ctx, b)), rcoord.ErrNotAcquired)
		requireOnly(t, endsOnTime(t, func() <-chan error { return s.pass(s.ctx, b, wait(limit)) }), rcoord.ErrNotAcquired)
		harness.Within(t, claimTTL, "the ticket has gone", func() bool { return s.tickets() == 0 })
	})
}

func TestWithWaitDoesNotLimitTheWork(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		h := s.lock(s.gate(s.client(), wait(time.Millisecond)))
		harness.Never(t, moment, "the held ctx ends", h.ctx.Done())
		s.unlock(h)
	})
}

func TestWaitThatEndsInAnOutageIsNotBusy(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, s *scene) {
		s.shut(s.client())
		b, link := s.proxied()
		ctx, cancel := context.WithCancel(s.ctx)
		defer cancel()
		pending := s.pass(ctx, b)
		s.awaitParked(link)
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
	s := newScene(t, harness.New(t), mutex)
	a, link := s.proxied()
	link.BlackHole()
	ctx := timeout(t, moment)
	calls := map[string]<-chan error{"transaction": s.transact(ctx, a), "subscribe": s.trySubscribe(ctx, a)}
	for _, p := range waiting {
		calls[p.name] = s.on(p, p.name).pass(ctx, a)
	}
	<-ctx.Done()
	for name, pending := range calls {
		// Sooner than the library's own patience with a request.
		err := harness.AwaitWithin(t, slack, name, pending)
		require.ErrorIs(t, err, context.DeadlineExceeded, name)
		require.NotErrorIs(t, err, rcoord.ErrNotAcquired, name)
	}
}

func TestUnlockAfterLossAndTwice(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a := s.client()
		h := s.lock(s.gate(a, fixed(brief)))
		s.awaitLoss(h)
		requireOnly(t, h.unlock(s.ctx), rcoord.ErrLost)
		requireOnly(t, h.unlock(s.ctx), rcoord.ErrNotHeld)

		h = s.lock(s.gate(a))
		s.remove()
		successor := s.lock(s.rival(a))
		requireOnly(t, h.unlock(s.ctx), rcoord.ErrLost)

		s.unlock(successor)
		require.True(t, isClosed(successor.ctx.Done()))
		require.True(t, isClosed(successor.Done()))
		requireOnly(t, successor.Err(), rcoord.ErrNotHeld)
		h = s.lock(s.gate(a))
		requireOnly(t, successor.unlock(s.ctx), rcoord.ErrNotHeld)
		s.unlock(h)
	})
}

func TestDoReleasesHoweverItsFunctionEnds(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a := s.client()
		err := s.gate(a).do(s.ctx, func(context.Context) error { return errWork })
		requireOnly(t, err, errWork)
		require.NotErrorAs(t, err, new(*rcoord.AcquireError))
		require.False(t, s.taken())

		require.PanicsWithValue(t, errWork, func() { _ = s.gate(a).do(s.ctx, func(context.Context) error { panic(errWork) }) })
		require.False(t, s.taken())

		for _, result := range []error{nil, errWork} {
			err := s.gate(a, fixed(brief)).do(s.ctx, func(held context.Context) error {
				harness.Await(t, "the held ctx ends", held.Done())
				return result
			})
			requireOnly(t, err, rcoord.ErrLost)
			require.Equal(t, result != nil, errors.Is(err, errWork))
		}
	})
}

// starved returns a client whose rueidis client has no dedicated connection to spare.
func (s *scene) starved() *rcoord.Client {
	s.t.Helper()
	rdb := s.NewRedis(func(option *rueidis.ClientOption) { option.BlockingPoolSize = 1 })
	nodes := rdb.Nodes()
	if s.Topology != harness.Cluster {
		nodes = map[string]rueidis.Client{"primary": rdb}
	}
	c := s.clientOn(rdb)
	for _, node := range nodes {
		conn, release := node.Dedicate()
		s.t.Cleanup(release)
		require.NoError(s.t, conn.Do(s.ctx, conn.B().Ping().Build()).Error())
	}
	return c
}

func TestWaitsWithThePoolExhausted(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, s *scene) {
		reopen := s.shut(s.client())
		b := s.starved()
		require.ErrorIs(t, endsOnTime(t, func() <-chan error { return s.pass(timeout(t, limit), b) }), context.DeadlineExceeded)

		pending := s.pass(s.ctx, b)
		harness.Never(t, moment, "the wait ends", pending)
		reopen()
		s.passed(pending)
	})
}

func TestDeadlinesHoldWithThePoolExhausted(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), mutex)
	for _, call := range []func(context.Context, *rcoord.Client) <-chan error{s.transact, s.trySubscribe} {
		a := s.starved() // Anew: on a Cluster, rueidis's pool grows by one for each wait that is given up.
		requireOnly(t, endsOnTime(t, func() <-chan error { return call(timeout(t, limit), a) }), rcoord.ErrUnavailable, context.DeadlineExceeded)
	}
}

// Such a call sends its first request itself.
func TestCallWithAContextThatNeverEnds(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, s *scene) {
		ctx := context.WithoutCancel(s.ctx)
		b, link := s.proxied()
		reopen := s.shut(s.client())
		pending := s.pass(ctx, b)
		s.awaitWaiters(1)
		reopen()
		s.passed(pending)

		link.BlackHole()
		require.ErrorIs(t, harness.AwaitWithin(t, harness.Patience, "the call gives up", s.pass(ctx, b)), rcoord.ErrUnavailable)
		link.KillAll()
	})
}

package suite

import (
	"context"
	"errors"
	"runtime/pprof"
	"strings"
	"testing"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

func (s *scene) close(c *rcoord.Client) {
	s.t.Helper()
	// On a silent link, Close can have to wait out one of rueidis's dials.
	require.NoError(s.t, harness.AwaitWithin(s.t, harness.Patience, "Close returns", harness.Go(c.Close)))
}

func TestCloseFailsWaitersAndLaterCalls(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, s *scene) {
		s.shut(s.client())
		b, link := s.proxied()
		pending := s.pass(s.ctx, b)
		s.awaitParked(link)
		s.close(b)
		require.ErrorIs(t, harness.Await(t, "the wait ends", pending), rcoord.ErrClosed)
		require.Zero(t, s.tickets())
		requireOnly(t, harness.Await(t, "a later call fails", s.pass(s.ctx, b)), rcoord.ErrClosed)
		s.close(b)
	})
}

func TestCloseEndsHoldsAndFreesNone(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a := s.client()
		h := s.lock(s.gate(a))
		s.close(a)
		require.True(t, isClosed(h.ctx.Done()))
		requireOnly(t, context.Cause(h.ctx), rcoord.ErrClosed)
		requireOnly(t, h.Err(), rcoord.ErrClosed)
		s.requireBusy(s.client())

		s.unlock(h) // The borrowed rueidis client is still open.
		require.False(t, s.taken())
	})
}

func TestCloseLeavesAHoldToItsLease(t *testing.T) {
	t.Parallel()
	each(t, leased, func(_ *testing.T, s *scene) {
		a := s.client()
		s.lock(s.gate(a, watchdog(short)))
		s.close(a)
		s.unlock(s.inWithin(short+slack, start(s.ctx, s.rival(s.client()))).hold)
	})
}

func TestCloseRightAfterAHandOffLeavesAWholeLease(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		reopen := s.shut(s.client())
		b := s.client()
		closed := harness.Go(func() error {
			if _, err := s.gate(b).lock(s.ctx); err != nil {
				return err
			}
			return b.Close()
		})
		s.awaitWaiters(1)
		reopen()
		s.passed(closed)
		require.Greater(t, s.ttl(), long/2)
	})
}

func TestCloseOnASilentLink(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		h := s.lock(s.gate(a))
		pending := start(s.ctx, s.rival(a))
		s.awaitParked(link)
		link.BlackHole()
		s.close(a)
		requireOnly(t, h.Err(), rcoord.ErrClosed)
		requireOnly(t, harness.Await(t, "the wait ends", pending).err, rcoord.ErrClosed)
	})
}

func TestCloseClosesWhatDialOpened(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), mutex)
	a, err := rcoord.Dial(s.URL())
	require.NoError(t, err)
	defer s.close(a)
	h := s.lock(s.gate(a))
	s.close(a)
	harness.Within(t, harness.Promptly, "the connections are closed", func() bool { // A Cluster's, in the background.
		return errors.Is(a.Redis().Do(s.ctx, a.Redis().B().Type().Key(s.name).Build()).Error(), rueidis.ErrClosing)
	})
	require.True(t, s.taken())
	s.unlock(h) // As on a borrowed client.
	require.False(t, s.taken())
}

// libraryGoroutines returns the stacks of the goroutines that are in the library's code.
func libraryGoroutines(t *testing.T) (stacks []string) {
	var dump strings.Builder
	require.NoError(t, pprof.Lookup("goroutine").WriteTo(&dump, 1))
	for stack := range strings.SplitSeq(dump.String(), "\n\n") {
		if strings.Contains(stack, "rcoord/rcoord/internal/") && !strings.Contains(stack, "/internal/support/localredis") {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

// It runs alone, so that every goroutine of the library is this client's.
func TestCloseStopsEveryGoroutineAndSubscription(t *testing.T) {
	s := newScene(t, harness.New(t), mutex)
	a, link := s.proxied()
	sub := s.subscribe(a)
	var waits []<-chan error
	for _, p := range waiting {
		one := s.on(p, p.name)
		one.shut(a)
		waits = append(waits, one.pass(s.ctx, a))
		one.awaitWaiters(1)
	}
	require.NotEmpty(t, libraryGoroutines(t))

	s.close(a)
	for _, pending := range waits {
		require.ErrorIs(t, harness.Await(t, "the wait ends", pending), rcoord.ErrClosed)
	}
	_, err := sub.Next(s.ctx)
	requireOnly(t, err, rcoord.ErrClosed)
	harness.Within(t, slack, "the goroutines have ended", func() bool { return len(libraryGoroutines(t)) == 0 })
	harness.Within(t, slack, "the subscriptions have ended", func() bool { return s.channels() == 0 })
	require.Positive(t, link.Count(proxy.Subscribe()))
	require.NoError(t, a.Redis().Do(s.ctx, a.Redis().B().Ping().Build()).Error(), "the borrowed rueidis client")
}

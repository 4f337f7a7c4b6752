package realredis_test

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

func (f *fixture) close(c *rcoord.Client) {
	f.t.Helper()
	// On a silent link, Close can have to wait out one of rueidis's dials.
	require.NoError(f.t, harness.AwaitWithin(f.t, harness.Patience, "Close returns", harness.Go(c.Close)))
}

func TestCloseFailsWaitersAndLaterCalls(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, f *fixture) {
		f.shut(f.client())
		b, link := f.proxied()
		pending := f.pass(f.ctx, b)
		f.awaitParked(link)
		f.close(b)
		require.ErrorIs(t, harness.Await(t, "the wait ends", pending), rcoord.ErrClosed)
		require.Zero(t, f.tickets())
		requireOnly(t, harness.Await(t, "a later call fails", f.pass(f.ctx, b)), rcoord.ErrClosed)
		f.close(b)
	})
}

func TestCloseEndsHoldsAndFreesNone(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a := f.client()
		h := f.lock(f.gate(a))
		f.close(a)
		require.True(t, isClosed(h.Ctx.Done()))
		requireOnly(t, context.Cause(h.Ctx), rcoord.ErrClosed)
		requireOnly(t, h.Err(), rcoord.ErrClosed)
		f.requireBusy(f.client())

		f.unlock(h) // The borrowed rueidis client is still open.
		require.False(t, f.taken())
	})
}

func TestCloseLeavesAHoldToItsLease(t *testing.T) {
	t.Parallel()
	each(t, leased, func(_ *testing.T, f *fixture) {
		a := f.client()
		f.lock(f.gate(a, watchdog(short)))
		f.close(a)
		f.unlock(f.inWithin(short+slack, start(f.ctx, f.rival(f.client()))).hold)
	})
}

func TestCloseRightAfterAHandOffLeavesAWholeLease(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		reopen := f.shut(f.client())
		b := f.client()
		closed := harness.Go(func() error {
			if _, err := f.gate(b).Lock(f.ctx); err != nil {
				return err
			}
			return b.Close()
		})
		f.awaitWaiters(1)
		reopen()
		f.passed(closed)
		require.Greater(t, f.ttl(), long/2)
	})
}

func TestCloseOnASilentLink(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		h := f.lock(f.gate(a))
		pending := start(f.ctx, f.rival(a))
		f.awaitParked(link)
		link.BlackHole()
		f.close(a)
		requireOnly(t, h.Err(), rcoord.ErrClosed)
		requireOnly(t, harness.Await(t, "the wait ends", pending).err, rcoord.ErrClosed)
	})
}

func TestCloseClosesWhatDialOpened(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	a, err := rcoord.Dial(f.URL())
	require.NoError(t, err)
	defer f.close(a)
	h := f.lock(f.gate(a))
	f.close(a)
	harness.Within(t, harness.Promptly, "the connections are closed", func() bool { // A Cluster's, in the background.
		return errors.Is(a.Redis().Do(f.ctx, a.Redis().B().Type().Key(f.name).Build()).Error(), rueidis.ErrClosing)
	})
	require.True(t, f.taken())
	f.unlock(h) // As on a borrowed client.
	require.False(t, f.taken())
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
	f := newFixture(t)
	a, link := f.proxied()
	sub := f.subscribe(a)
	var waits []<-chan error
	for _, p := range waiting {
		one := f.on(p, p.Name)
		one.shut(a)
		waits = append(waits, one.pass(f.ctx, a))
		one.awaitWaiters(1)
	}
	require.NotEmpty(t, libraryGoroutines(t))

	f.close(a)
	for _, pending := range waits {
		require.ErrorIs(t, harness.Await(t, "the wait ends", pending), rcoord.ErrClosed)
	}
	_, err := sub.Next(f.ctx)
	requireOnly(t, err, rcoord.ErrClosed)
	harness.Within(t, slack, "the goroutines have ended", func() bool { return len(libraryGoroutines(t)) == 0 })
	harness.Within(t, slack, "the subscriptions have ended", func() bool { return f.channels() == 0 })
	require.Positive(t, link.Count(proxy.Subscribe()))
	require.NoError(t, a.Redis().Do(f.ctx, a.Redis().B().Ping().Build()).Error(), "the borrowed rueidis client")
}

package realredis_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

// requireArrivalOrder queues a caller for each of clients, and fails the test unless they are served in order.
func (f *fixture) requireArrivalOrder(clients ...*rcoord.Client) {
	f.t.Helper()
	reopen := f.shut(f.client())
	served := make(chan int, len(clients))
	var waits []<-chan error
	for i, c := range clients {
		p := f.p
		if i%2 == 1 {
			p = p.Rival() // Readers side by side would enter together.
		}
		waits = append(waits, harness.Go(func() error {
			return p.Open(c, f.name).Do(f.ctx, func(context.Context) error {
				served <- i
				return nil
			})
		}))
		f.awaitWaiters(i + 1)
	}
	reopen()
	for i, pending := range waits {
		f.passed(pending)
		require.Equal(f.t, i, <-served)
	}
}

func TestClientsAreServedInArrivalOrder(t *testing.T) {
	t.Parallel()
	each(t, acquirable.With(primitives.Queued), func(_ *testing.T, f *fixture) {
		f.requireArrivalOrder(f.client(), f.client(), f.client(), f.client(), f.client())
	})
}

func TestFairCallersAreServedInArrivalOrder(t *testing.T) {
	t.Parallel()
	each(t, acquirable.With(primitives.Queued).Without(primitives.OneTicket), func(_ *testing.T, f *fixture) {
		a, b, c := f.client(), f.client(), f.client()
		f.requireArrivalOrder(a, b, a, a, c, b, b, c, a, c, b, a)
	})
}

func TestReleaserCannotOvertakeTheWaiter(t *testing.T) {
	t.Parallel()
	each(t, leased.With(primitives.Queued), func(_ *testing.T, f *fixture) {
		a := f.client()
		h := f.lock(f.rival(a))
		pending := f.queue(f.gate(f.client()))
		f.unlock(h)
		f.requireBusy(a)
		f.unlock(f.in(pending).hold)
	})
}

func TestWaiterThatGivesUpKeepsNobodyWaiting(t *testing.T) {
	t.Parallel()
	each(t, waiting.With(primitives.Queued), func(t *testing.T, f *fixture) {
		reopen := f.shut(f.client())
		b, link := f.proxied()
		link.Always(proxy.DropPush)
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		first := f.pass(ctx, b)
		f.awaitWaiters(1)
		second := f.pass(f.ctx, f.client())
		f.awaitWaiters(2)

		// Its leave crosses its grant.
		leaving := link.Always(proxy.HoldRequest, f.scripts())
		cancel()
		require.ErrorIs(t, harness.Await(t, "the first gives up", first), context.Canceled)
		reopen()
		leaving.Release()
		require.NoError(t, harness.AwaitWithin(t, claimTTL-moment, "the second is in before the grant lapses", second))
	})
}

func TestBusyClientDoesNotStarveAnother(t *testing.T) {
	each(t, leased, func(t *testing.T, f *fixture) {
		busy, other := f.gate(f.client()), f.rival(f.client())
		var served atomic.Bool
		running := make(chan struct{}, 1)
		together(t, 5, func(i int) (err error) {
			if i == 0 {
				defer served.Store(true)
				<-running
				return other.Do(timeout(t, harness.Promptly), nothing)
			}
			for err == nil && !served.Load() {
				err = busy.Do(f.ctx, func(context.Context) error {
					select {
					case running <- struct{}{}:
					default:
					}
					time.Sleep(time.Millisecond)
					return nil
				})
			}
			return err
		})
	})
}

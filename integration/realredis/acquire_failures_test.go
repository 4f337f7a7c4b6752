package realredis_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

func TestAcquireReplyIsDropped(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		b := f.client()
		dropped := link.Once(proxy.DropReply, f.scripts())
		h := f.lock(f.gate(a))
		require.Equal(t, 1, dropped.Hits())
		f.requireBusy(b)

		f.unlock(h)
		require.False(t, f.taken(), "one Unlock frees it")
		f.unlock(f.lock(f.rival(b)))
	})
}

func TestEveryAcquireReplyIsDropped(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		dropped := link.Always(proxy.DropReply, f.scripts())
		requireOnly(t, harness.Await(t, "Lock fails", start(f.ctx, f.gate(a))).err, rcoord.ErrUnavailable)
		require.Positive(t, dropped.Hits())

		dropped.Release()
		f.unlock(f.lock(f.rival(f.client())))
		f.awaitFree()
	})
}

func TestAcquireArrivesAfterItWasGivenUp(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		f.warm(a)
		late := link.Once(proxy.HoldRequest, f.scripts())
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		pending := start(ctx, f.gate(a))
		harness.Await(t, "the request is on its way", late.Hit())
		cancel()
		requireOnly(t, harness.Await(t, "Lock returns", pending).err, context.Canceled)

		harness.Eventually(t, "a says that it has left", func() bool {
			return f.Int("ZCARD", f.sibling(f.name, "marks")) > 0
		})
		late.Release()
		harness.Await(t, "the first request runs", late.Answered())
		require.False(t, f.taken())
		require.Zero(t, f.tickets())
	})
}

func TestAcquiresCancelledAtRandomLeaveNothing(t *testing.T) {
	const goroutines, acquires = 20, 1000
	each(t, acquirable, func(t *testing.T, f *fixture) {
		clients := []*rcoord.Client{f.client(), f.client()}
		f.warm(clients[0])
		var granted, failed, inside atomic.Int32
		var group errgroup.Group
		for g := range goroutines {
			p := f.p
			if g%4 == 0 {
				p = p.Rival()
			}
			group.Go(func() error {
				// The span follows the machine's speed, so that cancellations fall on both sides of the grant.
				span := time.Millisecond
				for range acquires / goroutines {
					ctx, cancel := context.WithCancel(f.ctx)
					timer := time.AfterFunc(rand.N(span), cancel)
					err := p.Open(clients[g%2], f.name).Do(ctx, func(context.Context) error {
						defer inside.Add(-1)
						if inside.Add(1) > 1 && !f.p.Is(primitives.Shared) {
							return errors.New("two are inside")
						}
						return nil
					})
					timer.Stop()
					cancel()
					switch {
					case err == nil:
						granted.Add(1)
						span = span/2 + time.Microsecond
					case errors.Is(err, context.Canceled):
						failed.Add(1)
						span += span / 8
					default:
						return err
					}
				}
				return nil
			})
		}
		require.NoError(t, group.Wait())
		require.Positive(t, granted.Load())
		require.Positive(t, failed.Load())
		f.awaitFree()
		if f.p == primitives.Counter {
			harness.Within(t, harness.Promptly, "the stock is whole", func() bool { return f.Int("GET", f.name) == 1 })
		}
	})
}

func TestAcquireThatIsAnsweredWithAnUnknownErrorLeavesNothing(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		failed := link.Once(proxy.FailReply, f.scripts())
		if h, err := f.gate(a).Lock(f.ctx); err == nil {
			f.unlock(h)
		} else if !errors.Is(err, rcoord.ErrUnknownOutcome) {
			require.ErrorIs(t, err, rcoord.ErrUnavailable)
		}
		require.Equal(t, 1, failed.Hits())
		f.awaitFree()
	})
}

package realredis_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

// Waiters that heard nothing would be in with their next heartbeat, a second after the last.
func TestReleaseWakesTheWaiterBeforeItsHeartbeat(t *testing.T) {
	t.Parallel()
	const rounds = 8
	each(t, waiting, func(t *testing.T, f *fixture) {
		a, b := f.client(), f.client()
		var slow int
		for range rounds {
			reopen := f.shut(a)
			if !f.p.Is(primitives.Queued) {
				f.Do("DEL", f.sibling(f.name, "marks"))
			}
			pending := f.pass(f.ctx, b)
			f.awaitWaiters(1)
			reopen()
			released := time.Now()
			if f.passed(pending); time.Since(released) > heartbeat/2 {
				slow++
			}
		}
		require.Less(t, slow, rounds/2)
	})
}

func TestReleaseWhileTheSubscriptionIsOnItsWay(t *testing.T) {
	t.Parallel()
	each(t, waiting.With(primitives.Queued), func(t *testing.T, f *fixture) {
		b, link := f.proxied()
		reopen := f.shut(f.client())
		subscribing := link.Always(proxy.HoldRequest, proxy.Subscribe())
		pending := f.pass(f.ctx, b)
		harness.Await(t, "b subscribes", subscribing.Hit())
		reopen()
		subscribing.Release()
		f.passed(pending)
	})
}

func TestReleaseWhileTheRefusalIsOnItsWay(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, f *fixture) {
		b, link := f.proxied()
		reopen := f.shut(f.client())
		refusal := link.Once(proxy.HoldReply, f.scripts())
		pending := f.pass(f.ctx, b)
		harness.Await(t, "b is refused", refusal.Hit())
		reopen()
		refusal.Release()
		f.passed(pending)
	})
}

func TestKeyVanishesUnderThreeWaiters(t *testing.T) {
	t.Parallel()
	for how, command := range map[string][]string{"deleted": {"DEL"}, "expired": {"PEXPIRE", "1"}} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			each(t, leased, func(t *testing.T, f *fixture) {
				lease := long
				if !f.Tracking() {
					lease = 3 * claimTTL // Only its next renewal tells the holder.
				}
				old := f.lock(f.gate(f.client(), watchdog(lease)))
				entered, leave := make(chan int, 3), make(chan struct{})
				var waits []<-chan error
				for i := range cap(entered) {
					g := f.rival(f.client())
					waits = append(waits, harness.Go(func() error {
						return g.Do(f.ctx, func(ctx context.Context) error {
							entered <- i
							select {
							case <-leave:
							case <-ctx.Done():
							}
							return nil
						})
					}))
					f.awaitWaiters(i + 1)
				}

				for _, key := range f.p.Members(f.name) {
					f.Do(command[0], append([]string{key}, command[1:]...)...)
				}
				first := harness.AwaitWithin(t, heartbeat+slack, "a waiter is in", entered)
				require.True(t, first == 0 || !f.p.Is(primitives.Queued), "waiter %d is in first", first)
				f.awaitLoss(old)
				harness.Never(t, moment, "a second waiter is in", entered)
				close(leave)
				for _, pending := range waits {
					f.passed(pending)
				}
			})
		})
	}
}

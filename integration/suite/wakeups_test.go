package suite

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

// Waiters that heard nothing would be in with their next heartbeat, a second after the last.
func TestReleaseWakesTheWaiterBeforeItsHeartbeat(t *testing.T) {
	t.Parallel()
	const rounds = 8
	each(t, waiting, func(t *testing.T, s *scene) {
		a, b := s.client(), s.client()
		var slow int
		for range rounds {
			reopen := s.shut(a)
			if s.p == setNX {
				s.Do("DEL", s.sibling(s.name, "marks"))
			}
			pending := s.pass(s.ctx, b)
			s.awaitWaiters(1)
			reopen()
			released := time.Now()
			if s.passed(pending); time.Since(released) > heartbeat/2 {
				slow++
			}
		}
		require.Less(t, slow, rounds/2)
	})
}

func TestReleaseWhileTheSubscriptionIsOnItsWay(t *testing.T) {
	t.Parallel()
	each(t, waiting.but(setNX), func(t *testing.T, s *scene) {
		b, link := s.proxied()
		reopen := s.shut(s.client())
		subscribing := link.Always(proxy.HoldRequest, proxy.Subscribe())
		pending := s.pass(s.ctx, b)
		harness.Await(t, "b subscribes", subscribing.Hit())
		reopen()
		subscribing.Release()
		s.passed(pending)
	})
}

func TestReleaseWhileTheRefusalIsOnItsWay(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, s *scene) {
		b, link := s.proxied()
		reopen := s.shut(s.client())
		refusal := link.Once(proxy.HoldReply, s.scripts())
		pending := s.pass(s.ctx, b)
		harness.Await(t, "b is refused", refusal.Hit())
		reopen()
		refusal.Release()
		s.passed(pending)
	})
}

func TestKeyVanishesUnderThreeWaiters(t *testing.T) {
	t.Parallel()
	for how, command := range map[string][]string{"deleted": {"DEL"}, "expired": {"PEXPIRE", "1"}} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			each(t, leased, func(t *testing.T, s *scene) {
				lease := long
				if !s.Tracking() {
					lease = 3 * claimTTL // Only its next renewal tells the holder.
				}
				old := s.lock(s.gate(s.client(), watchdog(lease)))
				entered, leave := make(chan int, 3), make(chan struct{})
				var waits []<-chan error
				for i := range cap(entered) {
					g := s.rival(s.client())
					waits = append(waits, harness.Go(func() error {
						return g.do(s.ctx, func(ctx context.Context) error {
							entered <- i
							select {
							case <-leave:
							case <-ctx.Done():
							}
							return nil
						})
					}))
					s.awaitWaiters(i + 1)
				}

				for _, key := range s.p.members(s.name) {
					s.Do(command[0], append([]string{key}, command[1:]...)...)
				}
				first := harness.AwaitWithin(t, heartbeat+slack, "a waiter is in", entered)
				require.True(t, first == 0 || s.p == setNX, "waiter %d is in first", first)
				s.awaitLoss(old)
				harness.Never(t, moment, "a second waiter is in", entered)
				close(leave)
				for _, pending := range waits {
					s.passed(pending)
				}
			})
		})
	}
}

func TestReadersBehindAWriterMeet(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), reader)
	reopen := s.shut(s.client())
	clients := []*rcoord.Client{s.client(), s.client()}
	var readers []<-chan attempt
	for i := range 5 {
		readers = append(readers, s.queue(s.gate(clients[i%2])))
	}
	reopen()
	var holds []hold
	for _, pending := range readers {
		holds = append(holds, s.in(pending).hold)
	}
	for _, h := range holds {
		requireLive(t, h)
		s.unlock(h)
	}
}

// behindTheDead kills a process with clients × goroutines waiters, and fails the test unless a
// living one behind them is in within the promised 7 s.
func (s *scene) behindTheDead(clients, goroutines int, reopen func()) {
	s.t.Helper()
	tickets := clients * s.p.ticketsFor(goroutines)
	dead := s.Worker(waitJob.Name, strconv.Itoa(clients), strconv.Itoa(goroutines), s.p.name, s.name)
	s.awaitWaiters(tickets)
	living := s.client()
	pending := harness.Go(func() error { return s.p.rival().pass(s.ctx, living, s.name, nothing) })
	s.awaitWaiters(tickets + 1)
	dead.Kill()
	reopen()
	require.NoError(s.t, harness.AwaitWithin(s.t, 7*time.Second, "the living waiter is in", pending))
	s.awaitFree()
}

func TestWaitersThatDieTogether(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(_ *testing.T, s *scene) { s.behindTheDead(4, 10, s.shut(s.client())) })
}

func TestTimedOutAttemptsDoNotAddToADeadWaitersDelay(t *testing.T) {
	t.Parallel()
	const goroutines, attempts = 200, 2000
	each(t, table{mutex, fair, semaphore}, func(t *testing.T, s *scene) {
		reopen := s.shut(s.client())
		g := s.gate(s.client(), wait(time.Millisecond))
		var group errgroup.Group
		for range goroutines {
			group.Go(func() error {
				for range attempts / goroutines {
					if _, err := g.lock(s.ctx); !errors.Is(err, rcoord.ErrNotAcquired) {
						return errors.Join(errors.New("not refused"), err)
					}
				}
				return nil
			})
		}
		require.NoError(t, group.Wait())
		harness.Within(t, harness.Promptly, "the tickets have gone", func() bool { return s.tickets() == 0 })
		s.behindTheDead(1, 1, reopen)
	})
}

func TestWaiterThatWasTakenForDeadJoinsAgain(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, s *scene) {
		b, link := s.proxied()
		reopen := s.shut(s.client())
		pending := s.pass(s.ctx, b)
		s.awaitParked(link)
		link.Cut()
		harness.Never(t, claimTTL+moment, "the outage ends the wait", pending)
		reopen()
		link.Heal()
		s.passed(pending)
		s.awaitFree()
	})
}

func TestGoroutinesOfOneClientExcludeEachOther(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a := s.client()
		h := s.lock(s.gate(a))
		s.requireBusy(a)
		pending := s.queue(s.rival(a))
		harness.Never(t, moment, "both are in", pending)
		s.unlock(h)
		s.unlock(s.in(pending).hold)
	})
}

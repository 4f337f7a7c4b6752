package suite

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

// requireArrivalOrder queues a caller for each of clients, and fails the test unless they are served in order.
func (s *scene) requireArrivalOrder(clients ...*rcoord.Client) {
	s.t.Helper()
	reopen := s.shut(s.client())
	served := make(chan int, len(clients))
	var waits []<-chan error
	for i, c := range clients {
		p := s.p
		if i%2 == 1 {
			p = p.rival() // Readers side by side would enter together.
		}
		waits = append(waits, harness.Go(func() error {
			return p.pass(s.ctx, c, s.name, func(context.Context) error {
				served <- i
				return nil
			})
		}))
		s.awaitWaiters(i + 1)
	}
	reopen()
	for i, pending := range waits {
		s.passed(pending)
		require.Equal(s.t, i, <-served)
	}
}

func TestClientsAreServedInArrivalOrder(t *testing.T) {
	t.Parallel()
	each(t, table{mutex, multi, counter}, func(_ *testing.T, s *scene) {
		s.requireArrivalOrder(s.client(), s.client(), s.client(), s.client(), s.client())
	})
}

func TestFairCallersAreServedInArrivalOrder(t *testing.T) {
	t.Parallel()
	each(t, table{fair, writer, reader, semaphore}, func(_ *testing.T, s *scene) {
		a, b, c := s.client(), s.client(), s.client()
		s.requireArrivalOrder(a, b, a, a, c, b, b, c, a, c, b, a)
	})
}

func TestReleaserCannotOvertakeTheWaiter(t *testing.T) {
	t.Parallel()
	each(t, leased.but(setNX), func(_ *testing.T, s *scene) {
		a := s.client()
		h := s.lock(s.rival(a))
		pending := s.queue(s.gate(s.client()))
		s.unlock(h)
		s.requireBusy(a)
		s.unlock(s.in(pending).hold)
	})
}

func TestWaiterThatGivesUpKeepsNobodyWaiting(t *testing.T) {
	t.Parallel()
	each(t, waiting.but(setNX), func(t *testing.T, s *scene) {
		reopen := s.shut(s.client())
		b, link := s.proxied()
		link.Always(proxy.DropPush)
		ctx, cancel := context.WithCancel(s.ctx)
		defer cancel()
		first := s.pass(ctx, b)
		s.awaitWaiters(1)
		second := s.pass(s.ctx, s.client())
		s.awaitWaiters(2)

		// Its leave crosses its grant.
		leaving := link.Always(proxy.HoldRequest, s.scripts())
		cancel()
		require.ErrorIs(t, harness.Await(t, "the first gives up", first), context.Canceled)
		reopen()
		leaving.Release()
		require.NoError(t, harness.AwaitWithin(t, claimTTL-moment, "the second is in before the grant lapses", second))
	})
}

func TestLocalTurnsSpareRedis(t *testing.T) {
	const goroutines, rounds = 16, 25
	s := newScene(t, harness.New(t), mutex)
	a, link := s.proxied()
	g := s.gate(a)
	var holds int // The race detector checks that the lock guards it.
	together(t, goroutines, func(int) error {
		for range rounds {
			if err := g.do(s.ctx, func(context.Context) error { holds++; return nil }); err != nil {
				return err
			}
		}
		return nil
	})
	require.Equal(t, goroutines*rounds, holds)
	require.Less(t, link.Count(s.scripts()), holds/2)
	s.awaitFree()
}

func TestBusyClientDoesNotStarveAnother(t *testing.T) {
	each(t, leased, func(t *testing.T, s *scene) {
		busy, other := s.gate(s.client()), s.rival(s.client())
		var served atomic.Bool
		running := make(chan struct{}, 1)
		together(t, 5, func(i int) (err error) {
			if i == 0 {
				defer served.Store(true)
				<-running
				return other.do(timeout(t, harness.Promptly), nothing)
			}
			for err == nil && !served.Load() {
				err = busy.do(s.ctx, func(context.Context) error {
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

func TestEveryLocalTurnHasItsOwnFence(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), mutex)
	g := s.gate(s.client())
	tokens := make(chan int64, 40)
	together(t, cap(tokens), func(int) error {
		return g.do(s.ctx, func(held context.Context) error {
			token, err := g.Fence(held)
			tokens <- token
			return err
		})
	})
	for last := <-tokens; len(tokens) > 0; {
		token := <-tokens
		require.Greater(t, token, last)
		last = token
	}
}

// A turn lasts milliseconds, so the holds are instant, and many.
func TestLocalTurnsAreOnlyBetweenEqualWatchdogHolds(t *testing.T) {
	t.Parallel()
	const goroutines = 20
	for name, leaseOf := range map[string]func(i int) option{
		"fixed":   func(int) option { return fixed(long) },
		"unequal": func(i int) option { return watchdog(long + time.Duration(i)*time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, harness.New(t), mutex)
			a, link := s.proxied()
			together(t, goroutines, func(i int) error { return s.gate(a, leaseOf(i)).do(s.ctx, nothing) })
			require.GreaterOrEqual(t, link.Count(s.scripts(), proxy.Script("release")), goroutines)
		})
	}
}

func TestLocalTurnEndsTheEarlierHold(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), mutex)
	g := s.gate(s.client())
	var earlier []hold
	together(t, 40, func(int) error {
		h, err := g.lock(s.ctx)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(earlier, func(old hold) bool { return old.ctx.Err() == nil || !errors.Is(old.unlock(s.ctx), rcoord.ErrNotHeld) }) {
			err = errors.New("an earlier hold is still live")
		}
		earlier = append(earlier, h)
		return errors.Join(err, h.Err(), h.unlock(s.ctx))
	})
}

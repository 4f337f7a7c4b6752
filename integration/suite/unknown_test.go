package suite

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
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rsemaphore"
	"github.com/rcoord/rcoord/rwatch"
)

func TestAcquireReplyIsDropped(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		b := s.client()
		dropped := link.Once(proxy.DropReply, s.scripts())
		h := s.lock(s.gate(a))
		require.Equal(t, 1, dropped.Hits())
		s.requireBusy(b)

		s.unlock(h)
		require.False(t, s.taken(), "one Unlock frees it")
		s.unlock(s.lock(s.rival(b)))
	})
}

func TestEveryAcquireReplyIsDropped(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		dropped := link.Always(proxy.DropReply, s.scripts())
		requireOnly(t, harness.Await(t, "Lock fails", start(s.ctx, s.gate(a))).err, rcoord.ErrUnavailable)
		require.Positive(t, dropped.Hits())

		dropped.Release()
		s.unlock(s.lock(s.rival(s.client())))
		s.awaitFree()
	})
}

func TestAcquireArrivesAfterItWasGivenUp(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		s.warm(a)
		late := link.Once(proxy.HoldRequest, s.scripts())
		ctx, cancel := context.WithCancel(s.ctx)
		defer cancel()
		pending := start(ctx, s.gate(a))
		harness.Await(t, "the request is on its way", late.Hit())
		cancel()
		requireOnly(t, harness.Await(t, "Lock returns", pending).err, context.Canceled)

		harness.Eventually(t, "a says that it has left", func() bool {
			return s.Int("ZCARD", s.sibling(s.name, "marks")) > 0
		})
		late.Release()
		harness.Await(t, "the first request runs", late.Answered())
		require.False(t, s.taken())
		require.Zero(t, s.tickets())
	})
}

func TestReleaseReplyIsDropped(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		h := s.lock(s.gate(a))
		pending := s.queue(s.rival(s.client()))
		dropped := link.Once(proxy.DropReply, s.scripts(), proxy.Script("release"))
		err := h.unlock(s.ctx)
		require.ErrorIs(t, err, rcoord.ErrUnknownOutcome, "the copy cannot tell the first one's work from a loss")
		require.NotErrorIs(t, err, rcoord.ErrLost)
		require.Equal(t, 1, dropped.Hits())

		next := s.in(pending)
		s.requireBusy(a)
		s.unlock(next.hold)
	})
}

// writes are the calls that are not idempotent by nature. Each prepares its name, and returns
// the call and a check that it has taken effect once.
var writes = map[string]func(s *scene, c *rcoord.Client) (call func() error, check func()){
	"Counter.Acquire": counterWrite(7, func(ctx context.Context, c *rsemaphore.Counter) error { return c.Acquire(ctx, 3) }),
	"Counter.Release": counterWrite(13, func(ctx context.Context, c *rsemaphore.Counter) error { return c.Release(ctx, 3) }),
	"Counter.Add":     counterWrite(6, func(ctx context.Context, c *rsemaphore.Counter) error { return c.Add(ctx, -4) }),
	"Counter.Drain": func(s *scene, c *rcoord.Client) (func() error, func()) {
		var drained int64
		call, check := counterWrite(0, func(ctx context.Context, c *rsemaphore.Counter) (err error) {
			drained, err = c.Drain(ctx)
			return err
		})(s, c)
		return call, func() {
			check()
			require.EqualValues(s.t, 10, drained)
		}
	},
	"Latch.CountDown": func(s *scene, c *rcoord.Client) (func() error, func()) {
		l := rcountdown.New(c, s.name)
		_, err := l.TrySetCount(s.ctx, 10)
		require.NoError(s.t, err)
		return func() error { return l.CountDown(s.ctx) }, func() { require.EqualValues(s.t, 9, s.Int("GET", s.name)) }
	},
	"Mutex.Exec": func(s *scene, c *rcoord.Client) (func() error, func()) {
		g, data := mutex.open(c, s.name), s.beside()
		h := s.lock(g)
		call := func() error {
			_, err := g.Exec(h.ctx, incr(c, data))
			return err
		}
		require.NoError(s.t, call())
		return call, func() { require.EqualValues(s.t, 2, s.Int("GET", data)) }
	},
	"Mutex.ForceUnlock": func(s *scene, c *rcoord.Client) (func() error, func()) {
		s = s.on(mutex, "x")
		g := s.gate(c)
		_, err := g.ForceUnlock(s.ctx)
		require.NoError(s.t, err)
		s.lock(s.gate(s.client()))
		next := s.queue(s.gate(s.client()))
		var forced bool
		call := func() (err error) {
			forced, err = g.ForceUnlock(s.ctx)
			return err
		}
		return call, func() {
			require.True(s.t, forced)
			s.unlock(s.in(next).hold)
		}
	},
}

func counterWrite(want int64, call func(context.Context, *rsemaphore.Counter) error) func(*scene, *rcoord.Client) (func() error, func()) {
	return func(s *scene, c *rcoord.Client) (func() error, func()) {
		stock := rsemaphore.NewCounter(c, s.name)
		require.NoError(s.t, stock.Add(s.ctx, 11))
		require.NoError(s.t, stock.Acquire(s.ctx, 1))
		return func() error { return call(s.ctx, stock) }, func() { require.Equal(s.t, want, s.Int("GET", s.name)) }
	}
}

// eachWrite runs test with every write. about matches the write's requests.
func eachWrite(t *testing.T, test func(t *testing.T, link *proxy.Proxy, about proxy.Match, call func() error, check func())) {
	for name, prepare := range writes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, harness.New(t), counter)
			c, link := s.proxied()
			call, check := prepare(s, c)
			test(t, link, func(c proxy.Command) bool { return s.scripts()(c) && c.Script() != "renew" }, call, check)
		})
	}
}

func TestWriteWhoseReplyIsDroppedTakesEffectOnce(t *testing.T) {
	t.Parallel()
	eachWrite(t, func(t *testing.T, link *proxy.Proxy, about proxy.Match, call func() error, check func()) {
		dropped := link.Once(proxy.DropReply, about)
		require.NoError(t, call())
		require.Equal(t, 1, dropped.Hits())
		check()
	})
}

func TestWriteThatIsOvertakenByItsRetryTakesEffectOnce(t *testing.T) {
	t.Parallel()
	eachWrite(t, func(t *testing.T, link *proxy.Proxy, about proxy.Match, call func() error, check func()) {
		link.ResetLog()
		late := link.Once(proxy.HoldRequest, about)
		pending := harness.Go(call)
		harness.Eventually(t, "the request is sent again", func() bool { return link.Count(about) > 1 })
		// The retry is answered now, unless it shares the connection and is held up too.
		time.Sleep(moment)
		late.Release()
		harness.Await(t, "the first request runs", late.Answered())
		require.NoError(t, harness.Await(t, "the call returns", pending))
		check()
	})
}

func TestWriteThatIsNeverAnsweredHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	eachWrite(t, func(t *testing.T, link *proxy.Proxy, about proxy.Match, call func() error, _ func()) {
		link.Always(proxy.DropReply, about)
		require.ErrorIs(t, harness.AwaitWithin(t, harness.Patience, "the call returns", harness.Go(call)), rcoord.ErrUnknownOutcome)
	})
}

func TestTransactionIsNotRepeatedAfterALostReply(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), mutex)
	a, link := s.proxied()
	data := s.beside()
	increment := func() error {
		_, err := rwatch.Do(s.ctx, a, []string{data}, func(_ context.Context, tx *rwatch.Tx) error {
			tx.Queue(tx.B().Incr().Key(data).Build())
			return nil
		})
		return err
	}
	link.Once(proxy.DropReply, proxy.Named("EXEC"))
	require.ErrorIs(t, increment(), rcoord.ErrUnknownOutcome)
	require.EqualValues(t, 1, s.Int("GET", data))

	link.Once(proxy.DropReply, proxy.Named("WATCH"))
	require.NoError(t, increment(), "nothing was written, so it can be tried again")
	require.EqualValues(t, 2, s.Int("GET", data))
}

func TestPublishIsNotRepeatedAfterALostReply(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), mutex)
	a, link := s.proxied()
	b := s.client()
	sub := s.subscribe(b)
	link.Once(proxy.DropReply, proxy.Named("PUBLISH"))
	_, err := pubsub.New(a, s.name).Publish(s.ctx, "once")
	require.ErrorIs(t, err, rcoord.ErrUnknownOutcome)

	message, err := sub.Next(timeout(t, harness.Promptly))
	require.NoError(t, err)
	require.Equal(t, "once", message.Payload)
	s.requireDelivery(b, sub)
}

func TestUnlockRequestIsDropped(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		g := s.gate(a, watchdog(claimTTL))
		h := s.lock(g)
		dropped := link.Always(proxy.DropRequest, s.scripts(), proxy.Script("release"))
		requireOnly(t, h.unlock(s.ctx), rcoord.ErrUnavailable)
		dropped.Release()

		s.unlock(s.lock(g))
		s.unlock(s.lock(s.rival(s.client())))
		s.awaitFree()
		s.requireSilent(link, claimTTL/3+moment)
	})
}

func TestFailedUnlockIsRetriedInTheBackground(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		h := s.lock(s.gate(a))
		link.Cut()
		requireOnly(t, h.unlock(s.ctx), rcoord.ErrUnavailable)
		require.True(t, s.taken())
		link.Heal()
		s.awaitFree()
	})
}

func TestAcquiresCancelledAtRandomLeaveNothing(t *testing.T) {
	const goroutines, acquires = 20, 1000
	each(t, leased.and(counter), func(t *testing.T, s *scene) {
		clients := []*rcoord.Client{s.client(), s.client()}
		s.warm(clients[0])
		var granted, failed, inside atomic.Int32
		var group errgroup.Group
		for g := range goroutines {
			p := s.p
			if g%4 == 0 {
				p = p.rival()
			}
			group.Go(func() error {
				// The span follows the machine's speed, so that cancellations fall on both sides of the grant.
				span := time.Millisecond
				for range acquires / goroutines {
					ctx, cancel := context.WithCancel(s.ctx)
					timer := time.AfterFunc(rand.N(span), cancel)
					err := p.pass(ctx, clients[g%2], s.name, func(context.Context) error {
						defer inside.Add(-1)
						if inside.Add(1) > 1 && s.p != reader {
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
		s.awaitFree()
		if s.p == counter {
			harness.Within(t, harness.Promptly, "the stock is whole", func() bool { return s.Int("GET", s.name) == 1 })
		}
	})
}

func TestUnlockWithACancelledContextReleases(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a := s.client()
		ctx, cancel := context.WithCancel(s.ctx)
		defer cancel()
		h := s.in(start(ctx, s.gate(a))).hold
		cancel()
		require.NoError(t, h.unlock(ctx))
		require.False(t, s.taken())
	})
}

func TestUnlockOnACutLinkCostsOneLease(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		h := s.lock(s.gate(a, watchdog(short)))
		pending := s.queue(s.rival(s.client()))
		// Renewals would still get through, and keep the lock for ever if they went on.
		link.Always(proxy.DropRequest, s.scripts(), proxy.Not(proxy.Script("renew")))
		requireOnly(t, h.unlock(s.ctx), rcoord.ErrUnavailable)
		require.True(t, isClosed(h.ctx.Done()))
		s.unlock(s.inWithin(short+slack, pending).hold)
	})
}

package suite

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rcountdown"
)

// channels counts the channels with the scene's prefix that have a subscriber.
func (s *scene) channels() (n int) {
	s.t.Helper()
	kinds := []string{"CHANNELS"}
	if s.ShardedPubSub() {
		kinds = append(kinds, "SHARDCHANNELS")
	}
	primaries, err := s.Primaries()
	require.NoError(s.t, err)
	for _, node := range primaries {
		for _, kind := range kinds {
			names, err := node.Strings("PUBSUB", kind, "*"+s.Prefix+"*")
			require.NoError(s.t, err)
			n += len(names)
		}
	}
	return n
}

func (s *scene) subscribe(c *rcoord.Client) *pubsub.Subscription {
	s.t.Helper()
	sub, err := pubsub.New(c, s.name).Subscribe(timeout(s.t, harness.Promptly))
	require.NoError(s.t, err)
	return sub
}

// requireDelivery fails the test unless what c publishes now is the next thing that sub gives.
func (s *scene) requireDelivery(c *rcoord.Client, sub *pubsub.Subscription) {
	s.t.Helper()
	_, err := pubsub.New(c, s.name).Publish(s.ctx, "news")
	require.NoError(s.t, err)
	message, err := sub.Next(timeout(s.t, harness.Promptly))
	require.NoError(s.t, err)
	require.Equal(s.t, pubsub.Message{Channel: s.name, Payload: "news"}, message)
}

func unlessDeadline(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	return err
}

func TestChurnLeavesEveryNameWorking(t *testing.T) {
	const names, goroutines, rounds = 50, 200, 4
	s := newScene(t, harness.New(t), mutex)
	a := s.client()
	b, link := s.proxied(rcoord.WithKeyPrefix(s.Prefix)) // which puts the prefix into its inbox too
	var scenes []*scene
	var reopens []func()
	for i := range names {
		one := s.on(waiting[i%len(waiting)], s.Name(strconv.Itoa(i)+"."))
		scenes, reopens = append(scenes, one), append(reopens, one.shut(a))
	}
	unprefixed := func(one *scene) string { return one.name[len(s.Prefix):] }

	var churn errgroup.Group
	for g := range goroutines {
		churn.Go(func() error {
			for round := range rounds {
				one := scenes[(g+round*7)%names]
				ctx, cancel := context.WithTimeout(s.ctx, rand.N(100*time.Millisecond))
				sub, err := pubsub.New(b, unprefixed(one)).Subscribe(ctx)
				if err == nil {
					err = errors.Join(one.p.pass(ctx, b, unprefixed(one), func(context.Context) error { return errWork }), sub.Close())
				}
				if cancel(); unlessDeadline(err) != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, churn.Wait())
	for _, one := range scenes {
		harness.Eventually(t, "the tickets have gone", func() bool { return one.tickets() == 0 })
	}

	var waits []<-chan error
	for _, one := range scenes {
		waits = append(waits, harness.Go(func() error { return one.p.pass(s.ctx, b, unprefixed(one), nothing) }))
	}
	for _, one := range scenes {
		one.awaitWaiters(1)
	}
	// Each node has rueidis's own shared connections, and one for each of the client's hubs.
	require.LessOrEqual(t, link.Conns(), 7*len(s.Nodes())+len(s.Sentinels()), "connections with a waiter on every name")
	for i, one := range scenes {
		reopens[i]()
		one.passed(waits[i])
	}
	allowed := map[harness.Topology]int{harness.Standalone: 1, harness.Sentinel: 3, harness.Cluster: names}[s.Topology]
	harness.Within(t, harness.Promptly, "only the client's own channels remain", func() bool { return s.channels() <= allowed })
}

func TestWaitAfterOneThatFailedInAnOutage(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, s *scene) {
		b, link := s.proxied()
		reopen := s.shut(s.client())
		link.Cut()
		require.ErrorIs(t, harness.Await(t, "the wait fails", s.pass(s.ctx, b)), rcoord.ErrUnavailable)

		link.Heal()
		pending := s.pass(s.ctx, b)
		s.awaitWaiters(1)
		reopen()
		s.passed(pending)
	})
}

func TestSubscribeAfterOneThatFailedInAnOutage(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), mutex)
	b, link := s.proxied()
	link.Cut()
	_, err := pubsub.New(b, s.name).Subscribe(timeout(t, harness.Promptly))
	require.ErrorIs(t, err, rcoord.ErrUnavailable)

	link.Heal()
	s.requireDelivery(s.client(), s.subscribe(b))
}

func TestReleaseWhileTheSubscriberIsDown(t *testing.T) {
	t.Parallel()
	each(t, waiting.but(setNX), func(t *testing.T, s *scene) {
		b, link := s.proxied()
		reopen := s.shut(s.client())
		pending := s.pass(s.ctx, b)
		s.awaitParked(link)
		harness.Eventually(t, "b subscribes", func() bool { return link.Count(proxy.Subscribe()) > 0 })

		gap := link.Always(proxy.HoldRequest, proxy.Subscribe())
		require.Positive(t, link.KillSubscribers())
		harness.Await(t, "b tries to subscribe again", gap.Hit())
		reopen()
		gap.Release()
		s.passed(pending)
	})
}

func TestReleaseWhileTheWaiterIsCutOff(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, s *scene) {
		b, link := s.proxied()
		reopen := s.shut(s.client())
		pending := s.pass(s.ctx, b)
		s.awaitParked(link)

		link.Cut()
		reopen()
		harness.Never(t, heartbeat+moment, "the outage ends the wait", pending)
		link.Heal()
		s.passed(pending)
	})
}

func TestEveryMessageIsLost(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(_ *testing.T, s *scene) {
		b, link := s.proxied()
		link.Always(proxy.DropPush)
		reopen := s.shut(s.client())
		pending := s.pass(s.ctx, b)
		s.awaitParked(link)
		reopen()
		s.passed(pending)
	})
}

func TestTopicComesBackAfterItsConnectionIsKilled(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), mutex)
	b, link := s.proxied()
	sub := s.subscribe(b)
	require.Positive(t, link.KillSubscribers())
	_, err := sub.Next(timeout(t, harness.Promptly))
	require.ErrorIs(t, err, pubsub.ErrGap)
	s.requireDelivery(s.client(), sub)
}

// restarted parks a waiter on every primitive and restarts the server under them.
func restarted(t *testing.T, spec harness.Spec, then func(s *scene, reopen func() error, pending <-chan error)) {
	s := newScene(t, harness.Private(t, spec), mutex).on(mutex, "{shard}topic")
	a := s.client()
	b, link := s.proxied()
	sub := s.subscribe(b)
	var checks []func()
	var scenes []*scene
	for _, p := range waiting {
		one := s.on(p, "{shard}"+p.name)
		reopen, err := p.shut(s.ctx, a, one.name)
		require.NoError(t, err)
		pending := one.pass(s.ctx, b)
		scenes, checks = append(scenes, one), append(checks, func() { then(one, reopen, pending) })
	}
	for _, one := range scenes {
		one.awaitWaiters(1)
	}
	link.ResetLog()
	for _, one := range scenes {
		harness.Eventually(t, "the waiter sends a heartbeat", func() bool { return link.Count(one.scripts()) > 0 })
	}

	require.NoError(t, s.Restart(s.name))
	for _, check := range checks {
		check()
	}
	if s.Topology != harness.Cluster { // There the topic's connection may be to another node.
		_, err := sub.Next(timeout(t, harness.Promptly))
		require.ErrorIs(t, err, pubsub.ErrGap)
		s.requireDelivery(b, sub)
	}
}

func TestWaitersAcrossARestart(t *testing.T) {
	t.Parallel()
	restarted(t, harness.Spec{Persistent: true}, func(s *scene, reopen func() error, pending <-chan error) {
		require.Empty(t, pending, "%s: in before the release", s.p.name)
		require.NoError(t, reopen(), s.p.name)
		s.passed(pending)
	})
}

func TestWaitersAcrossARestartThatLosesTheData(t *testing.T) {
	t.Parallel()
	restarted(t, harness.Spec{}, func(s *scene, reopen func() error, pending <-chan error) {
		switch s.p {
		case latch:
			require.ErrorIs(t, harness.Await(t, "the latch's waiter returns", pending), rcountdown.ErrAborted)
		case counter:
			require.NoError(t, reopen())
			s.passed(pending)
		default:
			s.passed(pending)
			// A release whose first copy met a dead connection cannot tell this from its own work.
			if err := reopen(); errors.Is(err, rcoord.ErrUnknownOutcome) {
				requireOnly(t, err, rcoord.ErrUnknownOutcome)
			} else {
				requireOnly(t, err, rcoord.ErrLost)
			}
		}
	})
}

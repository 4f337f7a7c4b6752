package realredis_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rlock"
)

type newTopic = func(*rcoord.Client, string, ...pubsub.Option) *pubsub.Topic

func forEachTopic(t *testing.T, test func(t *testing.T, f *fixture, topic newTopic)) {
	for kind, topic := range map[string]newTopic{"plain": pubsub.New, "sharded": pubsub.NewSharded} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			if kind == "sharded" && !f.ShardedPubSub() {
				require.Error(t, errOf(topic(f.client(), f.Name("t")).Subscribe(f.ctx)), "this server has no sharded topics")
				return
			}
			test(t, f, topic)
		})
	}
}

func (f *fixture) subscribeTo(topic *pubsub.Topic) *pubsub.Subscription {
	f.t.Helper()
	return must(topic.Subscribe(f.ctx))(f.t)
}

func (f *fixture) publish(topic *pubsub.Topic, payloads ...string) {
	f.t.Helper()
	for _, payload := range payloads {
		must(topic.Publish(f.ctx, payload))(f.t)
	}
}

func (f *fixture) requireNext(sub *pubsub.Subscription, payloads ...string) {
	f.t.Helper()
	for _, payload := range payloads {
		require.Equal(f.t, payload, must(sub.Next(f.ctx))(f.t).Payload)
	}
}

func TestTopicCarriesAnyBytesInOrderToEverySubscriber(t *testing.T) {
	t.Parallel()
	forEachTopic(t, func(t *testing.T, f *fixture, topic newTopic) {
		name, a, b := f.Name("t \x00\xff*"), f.client(), f.client()
		require.Zero(t, must(topic(a, name).Publish(f.ctx, "too early"))(t))
		subs := []*pubsub.Subscription{f.subscribeTo(topic(a, name)), f.subscribeTo(topic(a, name)), f.subscribeTo(topic(b, name))}
		require.EqualValues(t, 2, must(topic(a, name).Publish(f.ctx, "first"))(t), "one connection for each client")
		payloads := []string{"", "\x00\xff\r\n", "订单", string(make([]byte, 1<<20))}
		f.publish(topic(b, name), payloads...)
		for _, sub := range subs {
			require.Equal(t, pubsub.Message{Channel: name, Payload: "first"}, must(sub.Next(f.ctx))(t))
			f.requireNext(sub, payloads...)
		}

		require.NoError(t, subs[0].Close())
		require.ErrorIs(t, errOf(subs[0].Next(f.ctx)), rcoord.ErrClosed)
		f.publish(topic(b, name), "last")
		f.requireNext(subs[1], "last")
		require.NoError(t, subs[1].Close())
		require.NoError(t, subs[2].Close())
		harness.Eventually(t, "Redis has no subscriber", func() bool { return must(topic(a, name).Publish(f.ctx, ""))(t) == 0 })
	})
}

func TestSlowSubscriberGetsAGapAndDelaysNobody(t *testing.T) {
	t.Parallel()
	forEachTopic(t, func(t *testing.T, f *fixture, topic newTopic) {
		name, c := f.Name("t"), f.client()
		slow, quick := f.subscribeTo(topic(c, name, pubsub.WithBuffer(2))), f.subscribeTo(topic(c, name))
		_, h := take(f.ctx, t, rlock.New(f.client(), f.Name("m")).Lock)
		pending := enqueue(f.ctx, f, f.Name("m"), "lock", rlock.New(c, f.Name("m")).Lock)
		for i := range 100 {
			f.publish(topic(c, name), strconv.Itoa(i))
			f.requireNext(quick, strconv.Itoa(i))
		}
		require.NoError(t, h.Unlock(f.ctx))
		require.NoError(t, admitted(t, pending).Unlock(f.ctx))

		f.subscribeTo(topic(c, name)) // Confirmed only after the last message has been handed out.
		f.requireNext(slow, "0", "1")
		require.ErrorIs(t, errOf(slow.Next(f.ctx)), pubsub.ErrGap)
		f.publish(topic(c, name), "after")
		f.requireNext(slow, "after")
	})
}

func TestSubscriptionsShareConnectionsAndComeBack(t *testing.T) {
	t.Parallel()
	forEachTopic(t, func(t *testing.T, f *fixture, topic newTopic) {
		c, link := f.proxied()
		subs := map[string]*pubsub.Subscription{}
		for i := range 50 {
			name := f.Name(strconv.Itoa(i))
			subs[name] = f.subscribeTo(topic(c, name))
		}
		require.Len(t, must(f.Primaries())(t), link.KillSubscribers())
		for name, sub := range subs {
			require.ErrorIs(t, errOf(sub.Next(f.ctx)), pubsub.ErrGap)
			f.publish(topic(c, name), name)
			f.requireNext(sub, name)
		}
	})
}

func TestPatternHearsMatchingTopicsUnderItsPrefix(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, lookalike := f.client(rcoord.WithKeyPrefix(f.Name("[a]*"))), f.client(rcoord.WithKeyPrefix(f.Name("ab")))
	pattern, exact := f.subscribeTo(pubsub.NewPattern(c, "news.*")), f.subscribeTo(pubsub.New(c, "news.tea"))
	f.publish(pubsub.New(lookalike, "news.tea"), "another prefix")
	f.publish(pubsub.New(c, "sport"), "another topic")
	if f.ShardedPubSub() {
		f.publish(pubsub.NewSharded(c, "news.tea"), "another kind")
	}
	f.publish(pubsub.New(c, "news.tea"), "one", "two")
	for _, sub := range []*pubsub.Subscription{pattern, exact} {
		require.Equal(t, pubsub.Message{Channel: "news.tea", Payload: "one"}, must(sub.Next(f.ctx))(t))
		f.requireNext(sub, "two")
	}
	requireInvalid(t, errOf(pubsub.NewPattern(c, "news.*").Publish(f.ctx, "")), "pattern")
}

func TestJSONTopicGoesOnAfterABadPayloadUntilCtxEnds(t *testing.T) {
	t.Parallel()
	type restock struct{ Count int }
	f := newFixture(t)
	raw := pubsub.New(f.client(), f.Name("t"))
	typed := pubsub.JSON[restock](raw)
	sub := must(typed.Subscribe(f.ctx))(t)
	f.publish(raw, "not JSON")
	must(typed.Publish(f.ctx, restock{12}))(t)

	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	var failures []error
	for msg, err := range sub.All(ctx) {
		if failures = append(failures, err); err == nil {
			require.Equal(t, restock{12}, msg.Value)
			cancel()
		}
	}
	require.Len(t, failures, 3)
	require.ErrorIs(t, failures[0], pubsub.ErrDecode)
	require.ErrorIs(t, failures[2], context.Canceled)

	f.publish(raw, `{"Count":1}`)
	require.Equal(t, restock{1}, must(sub.Next(f.ctx))(t).Value, "the subscription outlives the loop")
	requireInvalid(t, errOf(pubsub.JSON[func()](raw).Publish(f.ctx, func() {})), "value")
	type order struct {
		ID    string
		cents int
	}
	requireInvalid(t, errOf(pubsub.JSON[order](raw).Publish(f.ctx, order{"a", 1999})), "cents")
}

func TestPublishThatIsAnsweredWithAnUnknownErrorHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	a, link := f.proxied()
	link.Once(proxy.FailReply, proxy.Named("PUBLISH"))
	_, err := pubsub.New(a, f.name).Publish(f.ctx, "once")
	require.ErrorIs(t, err, rcoord.ErrUnknownOutcome)
	require.Equal(t, 1, link.Count(proxy.Named("PUBLISH")))
}

func (f *fixture) subscribe(c *rcoord.Client) *pubsub.Subscription {
	f.t.Helper()
	sub, err := pubsub.New(c, f.name).Subscribe(timeout(f.t, harness.Promptly))
	require.NoError(f.t, err)
	return sub
}

// requireDelivery fails the test unless what c publishes now is the next thing that sub gives.
func (f *fixture) requireDelivery(c *rcoord.Client, sub *pubsub.Subscription) {
	f.t.Helper()
	_, err := pubsub.New(c, f.name).Publish(f.ctx, "news")
	require.NoError(f.t, err)
	message, err := sub.Next(timeout(f.t, harness.Promptly))
	require.NoError(f.t, err)
	require.Equal(f.t, pubsub.Message{Channel: f.name, Payload: "news"}, message)
}

func TestSubscribeAfterOneThatFailedInAnOutage(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	b, link := f.proxied()
	link.Cut()
	_, err := pubsub.New(b, f.name).Subscribe(timeout(t, harness.Promptly))
	require.ErrorIs(t, err, rcoord.ErrUnavailable)

	link.Heal()
	f.requireDelivery(f.client(), f.subscribe(b))
}

func TestPublishIsNotRepeatedAfterALostReply(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	a, link := f.proxied()
	b := f.client()
	sub := f.subscribe(b)
	link.Once(proxy.DropReply, proxy.Named("PUBLISH"))
	_, err := pubsub.New(a, f.name).Publish(f.ctx, "once")
	require.ErrorIs(t, err, rcoord.ErrUnknownOutcome)

	message, err := sub.Next(timeout(t, harness.Promptly))
	require.NoError(t, err)
	require.Equal(t, "once", message.Payload)
	f.requireDelivery(b, sub)
}

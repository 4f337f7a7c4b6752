package toolkit_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rlock"
)

type newTopic = func(*rcoord.Client, string, ...pubsub.Option) *pubsub.Topic

func forEachTopic(t *testing.T, test func(t *testing.T, l *lab, topic newTopic)) {
	for kind, topic := range map[string]newTopic{"plain": pubsub.New, "sharded": pubsub.NewSharded} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			if kind == "sharded" && !l.ShardedPubSub() {
				require.Error(t, errOf(topic(l.Client(), l.Name("t")).Subscribe(l.ctx)), "this server has no sharded topics")
				return
			}
			test(t, l, topic)
		})
	}
}

func (l *lab) subscribe(topic *pubsub.Topic) *pubsub.Subscription {
	l.t.Helper()
	return must(topic.Subscribe(l.ctx))(l.t)
}

func (l *lab) publish(topic *pubsub.Topic, payloads ...string) {
	l.t.Helper()
	for _, payload := range payloads {
		must(topic.Publish(l.ctx, payload))(l.t)
	}
}

func (l *lab) requireNext(sub *pubsub.Subscription, payloads ...string) {
	l.t.Helper()
	for _, payload := range payloads {
		require.Equal(l.t, payload, must(sub.Next(l.ctx))(l.t).Payload)
	}
}

func TestTopicCarriesAnyBytesInOrderToEverySubscriber(t *testing.T) {
	t.Parallel()
	forEachTopic(t, func(t *testing.T, l *lab, topic newTopic) {
		name, a, b := l.Name("t \x00\xff*"), l.Client(), l.Client()
		require.Zero(t, must(topic(a, name).Publish(l.ctx, "too early"))(t))
		subs := []*pubsub.Subscription{l.subscribe(topic(a, name)), l.subscribe(topic(a, name)), l.subscribe(topic(b, name))}
		require.EqualValues(t, 2, must(topic(a, name).Publish(l.ctx, "first"))(t), "one connection for each client")
		payloads := []string{"", "\x00\xff\r\n", "订单", string(make([]byte, 1<<20))}
		l.publish(topic(b, name), payloads...)
		for _, sub := range subs {
			require.Equal(t, pubsub.Message{Channel: name, Payload: "first"}, must(sub.Next(l.ctx))(t))
			l.requireNext(sub, payloads...)
		}

		require.NoError(t, subs[0].Close())
		require.ErrorIs(t, errOf(subs[0].Next(l.ctx)), rcoord.ErrClosed)
		l.publish(topic(b, name), "last")
		l.requireNext(subs[1], "last")
		require.NoError(t, subs[1].Close())
		require.NoError(t, subs[2].Close())
		harness.Eventually(t, "Redis has no subscriber", func() bool { return must(topic(a, name).Publish(l.ctx, ""))(t) == 0 })
	})
}

func TestSlowSubscriberGetsAGapAndDelaysNobody(t *testing.T) {
	t.Parallel()
	forEachTopic(t, func(t *testing.T, l *lab, topic newTopic) {
		name, c := l.Name("t"), l.Client()
		slow, quick := l.subscribe(topic(c, name, pubsub.WithBuffer(2))), l.subscribe(topic(c, name))
		_, h := take(l.ctx, t, rlock.New(l.Client(), l.Name("m")).Lock)
		pending := enqueue(l.ctx, l, l.Name("m"), "lock", rlock.New(c, l.Name("m")).Lock)
		for i := range 100 {
			l.publish(topic(c, name), strconv.Itoa(i))
			l.requireNext(quick, strconv.Itoa(i))
		}
		require.NoError(t, h.Unlock(l.ctx))
		require.NoError(t, admitted(t, pending).Unlock(l.ctx))

		l.subscribe(topic(c, name)) // Confirmed only after the last message has been handed out.
		l.requireNext(slow, "0", "1")
		require.ErrorIs(t, errOf(slow.Next(l.ctx)), pubsub.ErrGap)
		l.publish(topic(c, name), "after")
		l.requireNext(slow, "after")
	})
}

func TestSubscriptionsShareConnectionsAndComeBack(t *testing.T) {
	t.Parallel()
	forEachTopic(t, func(t *testing.T, l *lab, topic newTopic) {
		c, link := l.Proxied()
		subs := map[string]*pubsub.Subscription{}
		for i := range 50 {
			name := l.Name(strconv.Itoa(i))
			subs[name] = l.subscribe(topic(c, name))
		}
		require.Len(t, must(l.Primaries())(t), link.KillSubscribers())
		for name, sub := range subs {
			require.ErrorIs(t, errOf(sub.Next(l.ctx)), pubsub.ErrGap)
			l.publish(topic(c, name), name)
			l.requireNext(sub, name)
		}
	})
}

func TestPatternHearsMatchingTopicsUnderItsPrefix(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c, lookalike := l.Client(rcoord.WithKeyPrefix(l.Name("[a]*"))), l.Client(rcoord.WithKeyPrefix(l.Name("ab")))
	pattern, exact := l.subscribe(pubsub.NewPattern(c, "news.*")), l.subscribe(pubsub.New(c, "news.tea"))
	l.publish(pubsub.New(lookalike, "news.tea"), "another prefix")
	l.publish(pubsub.New(c, "sport"), "another topic")
	if l.ShardedPubSub() {
		l.publish(pubsub.NewSharded(c, "news.tea"), "another kind")
	}
	l.publish(pubsub.New(c, "news.tea"), "one", "two")
	for _, sub := range []*pubsub.Subscription{pattern, exact} {
		require.Equal(t, pubsub.Message{Channel: "news.tea", Payload: "one"}, must(sub.Next(l.ctx))(t))
		l.requireNext(sub, "two")
	}
	requireInvalid(t, errOf(pubsub.NewPattern(c, "news.*").Publish(l.ctx, "")), "pattern")
}

func TestJSONTopicGoesOnAfterABadPayloadUntilCtxEnds(t *testing.T) {
	t.Parallel()
	type restock struct{ Count int }
	l := newLab(t)
	raw := pubsub.New(l.Client(), l.Name("t"))
	typed := pubsub.JSON[restock](raw)
	sub := must(typed.Subscribe(l.ctx))(t)
	l.publish(raw, "not JSON")
	must(typed.Publish(l.ctx, restock{12}))(t)

	ctx, cancel := context.WithCancel(l.ctx)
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

	l.publish(raw, `{"Count":1}`)
	require.Equal(t, restock{1}, must(sub.Next(l.ctx))(t).Value, "the subscription outlives the loop")
	requireInvalid(t, errOf(pubsub.JSON[func()](raw).Publish(l.ctx, func() {})), "value")
	type order struct {
		ID    string
		cents int
	}
	requireInvalid(t, errOf(pubsub.JSON[order](raw).Publish(l.ctx, order{"a", 1999})), "cents")
}

//go:build interop

package redisson

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/pubsub"
)

func topics(t *testing.T, p pair) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	name := p.Name("news")
	for kind, topic := range map[string]*pubsub.Topic{
		"RTopic":        pubsub.New(p.client, name+"RTopic"),
		"RShardedTopic": pubsub.NewSharded(p.client, name+"RShardedTopic"),
	} {
		channel, java := name+kind, p.java.jvm.thread(t)
		java.call(kind+".addListener", channel)
		sub := result(topic.Subscribe(ctx))(t)
		bothHear := func(payload string) {
			java.expect(payload, kind+".next", channel)
			require.Equal(t, pubsub.Message{Channel: channel, Payload: payload}, result(sub.Next(ctx))(t))
		}
		for _, payload := range []string{"hello", `{"price": "5 €", "city": "東京"}`} {
			result(topic.Publish(ctx, payload))(t)
			bothHear(payload)
			java.call(kind+".publish", channel, payload)
			bothHear(payload)
		}
		require.NoError(t, sub.Close())
	}
}

package virtualtime_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/model"
	"github.com/rcoord/rcoord/pubsub"
)

func TestSlowServerCausesNoGap(t *testing.T) {
	bubble(t, func(w *world) {
		sub, err := pubsub.New(w.client().Client, name).Subscribe(w.ctx)
		require.NoError(w, err)
		w.server.Stall(8 * time.Second)
		w.notFor(time.Minute, "the subscriber hears something", start(func() error { return errorOf(sub.Next(w.ctx)) }).done)
	})
}

func TestTopicsWorkOnAServerThatWasAlwaysAReplica(t *testing.T) {
	bubble(t, func(w *world) {
		w.server.With(func(r *model.Redis) { r.Refuse = model.ReadOnly })
		topic := pubsub.New(w.client().Client, name)
		sub, err := topic.Subscribe(w.ctx)
		require.NoError(w, err)
		for range 3 {
			time.Sleep(2 * time.Second)
			require.NoError(w, errorOf(topic.Publish(w.ctx, "news")))
			require.NoError(w, errorOf(sub.Next(w.ctx)))
		}
	})
}

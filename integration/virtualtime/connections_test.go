package virtualtime_test

import (
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/pubsub"
)

const lifetime = 200 * ms

// mortal returns a client whose connections rueidis replaces when they reach their lifetime.
func (w *world) mortal() *client {
	return w.connectWith(func(o *rueidis.ClientOption) { o.ConnLifetime, o.AlwaysPipelining = lifetime, true })
}

func isPublish(args []string) bool { return args[0] == "PUBLISH" }

// rueidis gives an expired connection's replies a second, and then sends the requests again.
func TestPublishIsNotRepeatedWhenItsConnectionReachesItsLifetime(t *testing.T) {
	// The second link is so slow that the client has no connection of its own at first.
	bubbles(t, []time.Duration{virtual.Latency, 60 * ms}, func(w *world, way time.Duration) {
		c := w.mortal()
		c.SetLatency(way, way)
		c.Trap(virtual.MuteReply, isPublish)
		_, err := pubsub.New(c.Client, name).Publish(w.ctx, "once")
		time.Sleep(time.Minute)
		require.Len(w, c.Requests(isPublish), 1)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
	})
}

func TestHoldsAndWaitsOutlastTheLifetimeOfConnections(t *testing.T) {
	bubble(t, func(w *world) {
		held := w.take(lock, w.mortal())
		waiting := w.queue(lock, w.mortal())
		w.notFor(2*lease+lifetime/2, "the hold ends", held.Done())
		require.NoError(w, held.release(w.ctx))
		w.in(promptly, waiting)
	})
}

// rueidis's Close overlooks a connection that it is still dialling.
func TestCloseLeavesNoConnectionThatWasBeingDialled(t *testing.T) {
	bubbles(t, []time.Duration{10 * ms, 3 * time.Second, 4500 * ms}, func(w *world, dial time.Duration) {
		link := w.server.NewLink()
		c := w.open(link, link.Option())
		link.Kill()
		link.BlackHole()
		start(func() error { return c.Redis().Do(w.ctx, c.Redis().B().Get().Key(name).Build()).Error() })
		time.Sleep(settled)
		require.NoError(w, c.Close())
		time.Sleep(dial)
		link.Heal()
		time.Sleep(16*time.Second + promptly - dial)
		require.Zero(w, link.Connections())
	})
}

package virtualtime_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/rcountdown"
)

func subscribing(args []string) bool { return args[0] == "SUBSCRIBE" }

func TestLatchThatIsLostAsItsWaiterSubscribesDoesNotOpen(t *testing.T) {
	bubble(t, func(w *world) {
		w.shut(latch, w.client(), name)
		c := w.client()
		subscription := c.Trap(virtual.HoldRequest, subscribing)
		waiting := latch.start(w.ctx, c, name, 0)
		subscription.Request() // It has seen the count running.
		c.Cut()
		w.notFor(20*time.Second, "the call returns", waiting.done)
		w.server.Restart()
		c.Heal()
		require.ErrorIs(w, w.returns(2*heartbeat, waiting), rcountdown.ErrAborted)
	})
}

func TestLatchWaitThatEndsAsItSubscribesIsNotAcquired(t *testing.T) {
	bubble(t, func(w *world) {
		w.shut(latch, w.client(), name)
		c := w.client()
		c.Trap(virtual.HoldRequest, subscribing)
		ctx, cancel := context.WithTimeout(w.ctx, time.Second)
		defer cancel()
		err := w.returns(time.Second, latch.start(ctx, c, name, 0))
		require.ErrorIs(w, err, context.DeadlineExceeded)
		require.ErrorIs(w, err, rcoord.ErrNotAcquired)
	})
}

package virtualtime_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rlock"
)

func TestFailedUnlockWithinTheMinimumHoldIsRetried(t *testing.T) {
	bubble(t, func(w *world) {
		const minimum = time.Minute
		c := w.client()
		_, h, err := rlock.New(c.Client, name, rlock.WithFixedTTL(time.Hour), rlock.WithMinHold(minimum)).Lock(w.ctx)
		require.NoError(w, err)
		c.Cut()
		require.ErrorIs(w, h.Unlock(w.ctx), rcoord.ErrUnavailable)
		c.Heal()
		time.Sleep(heartbeat)
		require.Positive(w, w.left(name))
		require.LessOrEqual(w, w.left(name), minimum)
	})
}

package virtualtime_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rlock"
)

func TestAcquireThatTriesAgainAfterItsMinimumHoldCameLateKeepsTheUnknownOutcome(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		l := rlock.New(c.Client, name, rlock.WithFixedTTL(200*ms), rlock.WithMinHold(time.Hour))
		require.NoError(w, errorOf(l.Status(w.ctx)))
		c.SetLatency(20*ms, 20*ms)
		acquiring := start(func() error { return l.Do(w.ctx, nothing) })
		for w.left(name) == 0 {
			time.Sleep(ms)
		}
		c.SetLatency(50*ms, 300*ms)
		for w.left(name) <= lease {
			time.Sleep(ms)
		}
		time.Sleep(320 * ms) // The reply has come, and the leave is on its way.
		c.Cut()
		err := w.returns(4*time.Second, acquiring)
		require.Greater(w, w.left(name), lease)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
	})
}

func TestAcquireThatTriesAgainAfterAPauseWithItsMinimumHoldSetKeepsTheUnknownOutcome(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		ctx := &interruption{Context: w.ctx, when: func() bool { return w.left(name) > lease }, fn: func() {
			c.Cut()
			time.Sleep(2 * time.Second)
		}}
		err := rlock.New(c.Client, name, rlock.WithFixedTTL(time.Second), rlock.WithMinHold(time.Hour)).Do(ctx, nothing)
		require.Greater(w, w.left(name), lease)
		require.ErrorIs(w, err, rcoord.ErrUnknownOutcome)
	})
}

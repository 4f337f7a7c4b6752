package virtualtime_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
)

func TestUnreachableReleaseCostsOneLease(t *testing.T) {
	each(t, leased, func(t *testing.T, p primitive) {
		bubbles(t, []outage{blackHole, cut}, func(w *world, o outage) {
			c := w.client()
			h, waiting := w.take(p, c), w.queue(p.Rival(), w.client())
			w.begin(o, c)
			releasing := start(func() error { return h.release(w.ctx) })
			w.in(lease, waiting)
			require.ErrorIs(w, w.returns(0, releasing), rcoord.ErrUnavailable)
		})
	})
}

func TestFailedReleaseIsRetriedWhenRedisIsBack(t *testing.T) {
	bubbles(t, leased, func(w *world, p primitive) {
		c := w.client()
		h, waiting := w.take(p, c), w.queue(p.Rival(), w.client())
		c.Cut()
		require.ErrorIs(w, w.returns(4*time.Second, start(func() error { return h.release(w.ctx) })), rcoord.ErrUnavailable)
		w.notFor(5*time.Second, "the waiter is in", waiting.done)
		c.Heal()
		w.in(heartbeat, waiting)
	})
}

func TestUnlockReturnsWithin4sOnASilentLink(t *testing.T) {
	each(t, leased, func(t *testing.T, p primitive) {
		bubbles(t, silences, func(w *world, silence time.Duration) {
			c := w.client()
			h := w.take(p, c)
			c.BlackHole()
			time.Sleep(silence)
			require.ErrorIs(w, w.returns(4*time.Second, start(func() error { return h.release(w.ctx) })), rcoord.ErrUnavailable)
		})
	})
}

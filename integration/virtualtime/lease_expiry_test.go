package virtualtime_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/primitives"
)

// The bound is for one key: the leases of several end at different times.
func TestNextWaiterIsInWithin100msOfTheLeasesEnd(t *testing.T) {
	each(t, leased.Without(primitives.SeveralKeys), func(t *testing.T, p primitive) {
		bubbles(t, []string{"tracking", "no tracking"}, func(w *world, mode string) {
			waiter := w.connect(mode == "tracking")
			// The lease ends at various points between two heartbeats.
			for _, ttl := range []time.Duration{400 * ms, 1150 * ms, 2700 * ms, 5050 * ms} {
				holder := w.client(rcoord.WithWatchdogTTL(ttl))
				w.take(p, holder)
				waiting := w.queue(p.Rival(), waiter)
				time.Sleep(ttl)
				holder.Cut()
				w.notFor(w.left(name)-ms, "the waiter is in", waiting.done)
				require.NoError(w, w.in(ms+100*ms, waiting).release(w.ctx))
				time.Sleep(time.Second)
			}
		})
	})
}

func TestNextWaiterIsInWithin100msOfAShortenedLeasesEnd(t *testing.T) {
	bubbles(t, withHandle, func(w *world, p primitive) {
		h := w.in(settled, startAcquire(w.ctx, p, w.client(), name, primitives.Fixed(time.Hour)))
		waiting := w.queue(p.Rival(), w.client())
		require.NoError(w, h.extend(w.ctx, 200*ms))
		w.in(w.left(name)+100*ms, waiting)
	})
}

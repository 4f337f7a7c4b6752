package virtualtime_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/virtual"
)

// cachedOpen reads from the cache whether p would let a caller in.
func (w *world) cachedOpen(p primitive, c *client) (bool, error) {
	return p.Open(c.Client, name).CachedOpen(w.ctx)
}

func TestCachedReadsLagASecondAtMost(t *testing.T) {
	each(t, cached, func(t *testing.T, p primitive) {
		bubbles(t, []string{"healthy", "invalidation lost", "black hole"}, func(w *world, link string) {
			open, c := w.shut(p, w.client(), name), w.client()
			requireRead := func(want bool) {
				w.Helper()
				got, err := w.cachedOpen(p, c)
				require.NoError(w, err)
				require.Equal(w, want, got)
			}
			requireRead(false)
			readAt := time.Now()
			if c.DropPushes(link != "healthy"); link == "black hole" {
				c.BlackHole()
			}
			open()
			time.Sleep(roundTrip)
			requireRead(link == "healthy")

			time.Sleep(time.Until(readAt.Add(time.Second)))
			if link == "black hole" {
				require.ErrorIs(w, errorOf(w.cachedOpen(p, c)), rcoord.ErrUnavailable)
			} else {
				requireRead(true)
			}
		})
	})
}

func TestCachedReadsAskRedisOnceASecond(t *testing.T) {
	bubbles(t, cached, func(w *world, p primitive) {
		const seconds = 3
		w.shut(p, w.client(), name)
		c := w.client()
		end := time.Now().Add(seconds * time.Second)
		for time.Now().Before(end) {
			require.NoError(w, errorOf(w.cachedOpen(p, c)))
			time.Sleep(10 * ms)
		}
		sent := c.Requests(func(args []string) bool { return slices.Contains(args, name) })
		// To fill the cache takes two commands that name the key.
		require.Len(w, sent, 2*seconds)
	})
}

func TestCachedReadSharesNoReadThatIsOverASecondOld(t *testing.T) {
	bubbles(t, cached, func(w *world, p primitive) {
		open, c := w.shut(p, w.client(), name), w.client()
		require.NoError(w, errorOf(w.cachedOpen(p, c)))
		time.Sleep(time.Second)
		c.SetLatency(virtual.Latency, 2*time.Second)
		early := start(func() error { return errorOf(w.cachedOpen(p, c)) })
		time.Sleep(settled)
		c.SetLatency(virtual.Latency, virtual.Latency)
		open()
		time.Sleep(time.Second + ms)
		got, err := w.cachedOpen(p, c)
		require.NoError(w, err)
		require.True(w, got)
		require.NoError(w, w.returns(0, early))
	})
}

// muteCache makes a black hole of the connection that carries the next cached read.
func muteCache(c *client) {
	c.Trap(virtual.HoldRequest, func(args []string) bool { return slices.Contains(args, "CACHING") })
}

func TestCachedReadsAreServedThoughTheirConnectionDiesSilently(t *testing.T) {
	each(t, cached, func(t *testing.T, p primitive) {
		bubble(t, func(w *world) {
			open, c := w.shut(p, w.client(), name), w.client()
			muteCache(c)
			for _, want := range []bool{false, true} {
				began := time.Now()
				got, err := w.cachedOpen(p, c)
				require.NoError(w, err)
				require.Equal(w, want, got)
				require.LessOrEqual(w, time.Since(began), 200*ms+promptly)
				if !want {
					open()
				}
			}
		})
	})
}

package virtualtime_test

import (
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

// cachedOpen reads from the cache whether p would let a caller in.
func (w *world) cachedOpen(p primitive, c *client) (bool, error) {
	switch p {
	case semaphore:
		n, err := rsemaphore.New(c.Client, name, 2).CachedAvailable(w.ctx)
		return n > 0, err
	case counter:
		n, err := rsemaphore.NewCounter(c.Client, name).CachedAvailable(w.ctx)
		return n > 0, err
	case latch:
		n, err := rcountdown.New(c.Client, name).CachedCount(w.ctx)
		return n == 0, err
	case setNX:
		locked, err := rlock.NewSetNX(c.Client, name).CachedLocked(w.ctx)
		return !locked, err
	}
	locked, err := rlock.New(c.Client, name).CachedLocked(w.ctx)
	return !locked, err
}

func TestCachedReadsLagASecondAtMost(t *testing.T) {
	each(t, []primitive{lock, setNX, semaphore, counter, latch}, func(t *testing.T, p primitive) {
		bubbles(t, []string{"healthy", "invalidation lost", "black hole"}, func(w *world, link string) {
			open, c := w.shut(p, w.client(), name), w.client()
			requireRead := func(want bool) {
				w.Helper()
				got, err := w.cachedOpen(p, c)
				require.NoError(w, err)
				require.Equal(w, want, got)
			}
			requireRead(false)
			cached := time.Now()
			if c.DropPushes(link != "healthy"); link == "black hole" {
				c.BlackHole()
			}
			open()
			time.Sleep(roundTrip)
			requireRead(link == "healthy")

			time.Sleep(time.Until(cached.Add(time.Second)))
			if link == "black hole" {
				require.ErrorIs(w, errorOf(w.cachedOpen(p, c)), rcoord.ErrUnavailable)
			} else {
				requireRead(true)
			}
		})
	})
}

func TestCachedReadSharesNoReadThatIsOverASecondOld(t *testing.T) {
	bubbles(t, []primitive{lock, setNX, semaphore, counter, latch}, func(w *world, p primitive) {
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

// The cached read and the script that follows it share the 4 s.
func TestOnceFailsWithinFourSecondsWhenDialsTimeOut(t *testing.T) {
	bubbles(t, []string{"retries", "no retries"}, func(w *world, with string) {
		c := w.connectWith(func(o *rueidis.ClientOption) {
			o.DisableRetry, o.Dialer.Timeout = with == "no retries", 2500*ms
		})
		c.Kill()
		c.BlackHole()
		time.Sleep(time.Minute)
		require.ErrorIs(w, w.returns(4*time.Second, ask(w.ctx, c, &loader{}).call), rcoord.ErrUnavailable)
	})
}

// The cached read fails late, and the script that follows it has a patience of its own.
func TestOnceFailsWithinFourSecondsWhenSilenceEndsInAReset(t *testing.T) {
	bubbles(t, []string{"retries", "no retries"}, func(w *world, with string) {
		c := w.connectWith(func(o *rueidis.ClientOption) { o.DisableRetry = with == "no retries" })
		w.gets(1, promptly, ask(w.ctx, c, &loader{}))
		time.Sleep(2 * time.Second)
		c.BlackHole()
		time.AfterFunc(2500*ms, c.Cut)
		require.ErrorIs(w, w.returns(4*time.Second, ask(w.ctx, c, &loader{}).call), rcoord.ErrUnavailable)
	})
}

func TestCloseFailsAOnceCallThatIsReadingTheCache(t *testing.T) {
	bubble(t, func(w *world) {
		c := w.client()
		c.BlackHole()
		asking := settle(w.ctx, c, &loader{})
		require.NoError(w, c.Close())
		require.ErrorIs(w, w.returns(promptly, asking.call), rcoord.ErrClosed)
	})
}

// rueidis closes a silent connection after 11 s, which aborts the cached reads that are on it.
func TestOnceCallsThatOverlapEachFailWithinFourSeconds(t *testing.T) {
	each(t, []string{"retries", "no retries"}, func(t *testing.T, with string) {
		bubbles(t, outages, func(w *world, o outage) {
			c, l := w.connectWith(func(o *rueidis.ClientOption) { o.DisableRetry = with == "no retries" }), &loader{}
			w.gets(1, settled, ask(w.ctx, c, l))
			time.Sleep(2 * time.Second)
			w.begin(o, c)
			var calls []*asking
			var began []time.Time
			for range 30 {
				calls, began = append(calls, ask(w.ctx, c, l)), append(began, time.Now())
				time.Sleep(500 * ms)
			}
			for i, a := range calls {
				require.ErrorIs(w, w.returns(time.Minute, a.call), rcoord.ErrUnavailable)
				if took := a.at.Sub(began[i]); took > 4*time.Second {
					w.Errorf("call %d failed after %v", i, took)
				}
			}
		})
	})
}

package virtualtime_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
)

func TestOnceIsServedThoughTheCachesConnectionDiesSilently(t *testing.T) {
	bubbles(t, []time.Duration{keep, 100 * ms}, func(w *world, timeout time.Duration) {
		c, l := w.client(), &loader{}
		w.gets(1, promptly, ask(w.ctx, c, l))
		time.Sleep(2 * time.Second)
		muteCache(c)
		for i := range 30 {
			ctx, cancel := context.WithTimeout(w.ctx, timeout)
			limit := 200*ms + promptly
			if i == 1 {
				limit = promptly // It does not wait for the read that the first call gave up.
			}
			w.gets(1, limit, ask(ctx, c, l))
			cancel()
			time.Sleep(500 * ms)
		}
		time.Sleep(time.Minute)
		w.gets(1, promptly, ask(w.ctx, c, l))
		w.gets(1, 0, ask(w.ctx, c, l)) // The cache is in use again.
	})
}

func TestOnceKeepsToItsWaitInAnOutageAsALockDoes(t *testing.T) {
	each(t, []time.Duration{50 * ms, 500 * ms}, func(t *testing.T, wait time.Duration) {
		bubbles(t, outages, func(w *world, o outage) {
			c, l := w.client(rcoord.WithWait(wait)), &loader{}
			w.gets(1, promptly, ask(w.ctx, c, l))
			time.Sleep(2 * time.Second)
			w.begin(o, c)
			const overtime = 900 * ms // in which any acquire waits for its first answer
			require.ErrorIs(w, w.returns(wait+overtime, ask(w.ctx, c, l).call), rcoord.ErrUnavailable)
		})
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

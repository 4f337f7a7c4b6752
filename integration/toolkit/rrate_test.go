package toolkit_test

import (
	"flag"
	"fmt"
	"math/big"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/rrate"
)

var driftCalls = flag.Int64("drift-calls", 3200, "how many calls TestSmoothLimiterDoesNotDrift makes at each rate")

type openLimiter = func(*rcoord.Client, string, int64, time.Duration, ...rrate.Option) *rrate.Limiter

func eachLimiter(t *testing.T, test func(*lab, openLimiter)) {
	for name, open := range map[string]openLimiter{"smooth": rrate.New, "window": rrate.NewWindow} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newLab(t), open)
		})
	}
}

func (l *lab) allow(limiter *rrate.Limiter, n int64) rrate.Result {
	l.t.Helper()
	r, err := limiter.Allow(l.ctx, n)
	require.NoError(l.t, err)
	return r
}

func TestClientsShareALimit(t *testing.T) {
	eachLimiter(t, func(l *lab, open openLimiter) {
		link, clients := l.Proxy(), make([]*rcoord.Client, 4)
		for i := range clients {
			clients[i] = l.ClientOn(l.NewRedis(harness.Through(link)))
		}
		for _, name := range []string{"plain", "{tagged}", "br{oken"} {
			link.ResetLog()
			var admitted atomic.Int64
			var callers errgroup.Group
			for i := range 400 {
				callers.Go(func() error {
					r, err := open(clients[i%4], l.Name(name), 150, 1000*time.Hour).Allow(l.ctx, 1)
					if r.Allowed {
						admitted.Add(1)
					}
					return err
				})
			}
			require.NoError(l.t, callers.Wait())
			// After a second of silence a request is sent again, and each copy can use up a unit.
			resent := link.Count(proxy.Script(), proxy.Touching(l.Name(name))) - 400
			require.LessOrEqual(l.t, admitted.Load(), int64(150))
			require.GreaterOrEqual(l.t, admitted.Load(), int64(150-resent))
			limiter := open(clients[0], l.Name(name), 150, 1000*time.Hour)
			require.NoError(l.t, limiter.Reset(l.ctx))
			if remaining := l.allow(limiter, 1).Remaining; resent == 0 {
				require.EqualValues(l.t, 149, remaining)
			}
		}
	})
}

func TestWaitIsPacedAndLeavesNoKey(t *testing.T) {
	t.Parallel()
	eachLimiter(t, func(l *lab, open openLimiter) {
		limiter, began := open(l.Client(), l.Name("x"), 2, moment), time.Now()
		var callers errgroup.Group
		for range 8 {
			callers.Go(func() error { return limiter.Wait(l.ctx, 1) })
		}
		require.NoError(l.t, callers.Wait())
		require.GreaterOrEqual(l.t, time.Since(began), 3*moment)
		harness.Eventually(l.t, "no key is left", func() bool { return len(l.Keys()) == 0 })
	})
}

func TestLostReplyAdmitsNoMore(t *testing.T) {
	t.Parallel()
	eachLimiter(t, func(l *lab, open openLimiter) {
		c, link := l.Proxied()
		limiter := open(c, l.Name("x"), 5, time.Hour)
		l.allow(limiter, 1)
		link.Once(proxy.DropReply, proxy.Script("rate", "window"))
		r := l.allow(limiter, 1)
		require.True(l.t, r.Allowed)
		require.EqualValues(l.t, 2, r.Remaining, "both copies took one")
	})
}

// The stored time must be exact, to the remainder, so an error in any one call would show.
func TestSmoothLimiterDoesNotDrift(t *testing.T) {
	l := newLab(t)
	c := l.Client()
	for _, rate := range []struct {
		n     int64
		per   time.Duration
		ahead int64 // units that keep it from coming to rest
	}{{3, time.Second, 1e6}, {999_983, time.Second, 1e11}, {1_000_000, time.Second, 1e11}, {7001, 24 * time.Hour, 1000}} {
		name := l.Name(fmt.Sprint(rate.n))
		limiter := rrate.New(c, name, rate.n, rate.per, rrate.WithBurst(rate.ahead+*driftCalls))
		full := func() *big.Rat {
			state, err := l.Do("ZRANGE", name, "-1", "-1").AsStrSlice()
			require.NoError(t, err)
			var micros, parts int64
			_, err = fmt.Sscan(state[0], &micros, &parts)
			require.NoError(t, err)
			return new(big.Rat).Add(big.NewRat(micros, 1), big.NewRat(parts, 1000*rate.n))
		}
		require.NoError(t, limiter.Wait(t.Context(), rate.ahead))
		want := big.NewRat(int64(rate.per), 1000*rate.n)
		want.Mul(want, big.NewRat(*driftCalls, 1)).Add(want, full())
		var callers errgroup.Group
		callers.SetLimit(64)
		for range *driftCalls {
			callers.Go(func() error { return limiter.Wait(t.Context(), 1) })
		}
		require.NoError(t, callers.Wait())
		require.Equal(t, want.String(), full().String())
		require.EqualValues(t, 2, l.Int("ZCARD", name))
	}
}

func TestLimitersStoredFormat(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.Client()
	members := func(name string) string {
		all, err := l.Do("ZRANGE", name, "0", "-1").AsStrSlice()
		require.NoError(t, err)
		return fmt.Sprintf("%q", all)
	}
	l.allow(rrate.New(c, l.Name("smooth"), 7, time.Hour, rrate.WithBurst(9)), 2)
	require.Regexp(t, `^\["rcoord:rate" "\d{16} 4000 7/3600000000000/9 0 \+ "\]$`, members(l.Name("smooth")))
	window := rrate.NewWindow(c, l.Name("window"), 7, time.Hour)
	l.allow(window, 2)
	l.allow(window, 3)
	require.Equal(t, `["span-until" "rcoord:rate" "span" "limit" "next-span" "0 0000000000002 +3600000000 " "2 0000000000003 +3600000000 "]`, members(l.Name("window")))
	require.Len(t, l.Keys(), 2)

	// A second limit shares the count, and a second period has a sibling.
	l.allow(rrate.New(c, l.Name("smooth"), 6, time.Hour), 1)
	require.Regexp(t, `^\["rcoord:rate" "\d{16} 0 6/3600000000000/6 0 \+,\d{16}:0:6/3600000000000/6:\d{16},\d{16}:6000:7/3600000000000/9:\d{16} "\]$`, members(l.Name("smooth")))
	l.allow(rrate.New(c, l.Name("smooth"), 1, time.Minute), 1)
	require.Regexp(t, `^\["rcoord:rate" "\d{16} 0 1/60000000000/1 0 \+ "\]$`, members(keys.Stem(l.Name("smooth"))+"rate-1"))
	require.Equal(t, members(l.Name("smooth")), members(keys.Stem(l.Name("smooth"))+"rate-2"))
	l.allow(rrate.NewWindow(c, l.Name("window"), 6, time.Hour), 1)
	require.Regexp(t, ` "5 0000000000001 \+3600000000,higher=7@\d{16} "\]$`, members(l.Name("window")))
	l.allow(rrate.NewWindow(c, l.Name("window"), 1, time.Minute), 1)
	require.Regexp(t, ` "next-span" "0 0000000000001 \+60000000 "\]$`, members(keys.Stem(l.Name("window"))+"window-1"))
	require.Len(t, l.Keys(), 5)
}

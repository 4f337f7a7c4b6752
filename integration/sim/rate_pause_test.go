package sim

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/rcoord/rcoord/internal/rate"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/internal/store"
)

// quietWorld has no faults and no callers of its own.
func quietWorld(seed uint64, clients int) *world {
	w := &world{rng: rand.New(rand.NewPCG(seed, 0)), now: epoch, healed: true}
	w.weather = weather{latency: 200 * us, mode: store.Single}
	w.server = newServer(w, nil)
	w.replica = newReplica(w)
	for range clients {
		w.newClient()
	}
	return w
}

// One client is paused while 25 of its calls wait for their turns. Another goes on using the limiter.
func TestWaitsOfAPausedProcessKeepToTheLimit(t *testing.T) {
	const limit, each = 5, 30
	for name, kind := range map[string]*store.Kind{"smooth": store.SmoothRate, "window": store.WindowRate} {
		for seed, pause := range []time.Duration{50 * ms, 700 * ms, 2500 * ms, 6 * s, time.Minute} {
			t.Run(fmt.Sprint(name, "/", pause), func(t *testing.T) {
				w := quietWorld(uint64(seed), 2)
				limiter := store.Rate{Object: store.Object{Kind: kind, Key: "K"}, N: limit, Burst: limit, Per: s}
				w.keys = []string{limiter.Key}
				w.names = []workload{&limiting{base: base{w, limiter.Key}, limiter: limiter}}
				var admitted []time.Time
				for _, c := range w.clients {
					for range each {
						c.limiters.Admit(limiter, 1, store.MaxPatience, false, func(o rate.Outcome, err error) {
							require.NoError(t, err)
							require.True(t, o.Allowed)
							admitted = append(admitted, w.now)
						})
					}
					w.runFor(250 * ms)
				}
				w.clients[0].pause(pause)
				w.runFor(pause + 20*s)

				require.Len(t, admitted, 2*each)
				const lateness = s/10 + 50*ms // what a turn may be late by, and what the clocks drift apart
				for i := range admitted {
					for j := i + limit; j < len(admitted); j++ {
						least := s
						if kind == store.SmoothRate {
							least = time.Duration(j-i+1-limit) * s / limit
						}
						require.GreaterOrEqual(t, admitted[j].Sub(admitted[i]), least-lateness, "%d calls", j-i+1)
					}
				}
			})
		}
	}
}

// A busy process stands still for 300 ms of each second. That is less than a burst is worth, so its
// calls can go late without passing the limit.
func TestShortPausesCostASmoothLimiterNoTurn(t *testing.T) {
	const limit, calls = 20, 200
	w := quietWorld(1, 1)
	limiter := store.Rate{Object: store.Object{Kind: store.SmoothRate, Key: "K"}, N: limit, Burst: limit, Per: s}
	w.keys = []string{limiter.Key}
	w.names = []workload{&limiting{base: base{w, limiter.Key}, limiter: limiter}}
	c := w.clients[0]
	var admitted []time.Time
	for range calls {
		c.limiters.Admit(limiter, 1, 10*s, false, func(o rate.Outcome, err error) {
			require.NoError(t, err)
			if o.Allowed {
				admitted = append(admitted, w.now)
			}
		})
	}
	for range 11 {
		w.runFor(s)
		c.pause(300 * ms)
	}

	require.Equal(t, calls, len(admitted))
	const drift = 50 * ms
	for i := range admitted {
		for j := i + limit; j < len(admitted); j++ {
			least := time.Duration(j-i+1-limit) * s / limit
			require.GreaterOrEqual(t, admitted[j].Sub(admitted[i]), least-drift, "%d calls", j-i+1)
		}
	}
}

package virtualtime_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/model"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
)

// requireLostInTime waits for a hold's loss, which must come while Redis still has its lease.
func (w *world) requireLostInTime(h *hold, ttl time.Duration) {
	w.Helper()
	w.within(ttl, "the loss is announced", h.Done())
	require.Positive(w, w.left(name), "the lease had ended in Redis")
	require.ErrorIs(w, context.Cause(h), rcoord.ErrLost)
}

// afterRenewal returns the moment that c sends its next script.
func (w *world) afterRenewal(c *client) {
	w.Helper()
	c.Requests(virtual.Script(name))
	for deadline := time.Now().Add(lease); len(c.Requests(virtual.Script(name))) == 0; time.Sleep(5 * ms) {
		require.True(w, time.Now().Before(deadline), "no renewal")
	}
}

func TestLossIsAnnouncedBeforeTheLeaseEnds(t *testing.T) {
	each(t, leased, func(t *testing.T, p primitive) {
		bubbles(t, outages, func(w *world, o outage) {
			for _, ttl := range []time.Duration{100 * ms, time.Second, lease} {
				c := w.client(rcoord.WithWatchdogTTL(ttl))
				for _, age := range []time.Duration{0, ttl / 2} {
					h := w.take(p, c)
					w.notFor(age, "the hold ends", h.Done())
					end := w.begin(o, c)
					w.requireLostInTime(h, ttl)
					time.Sleep(ttl)
					end()
					require.ErrorIs(w, h.release(w.ctx), rcoord.ErrLost)
					time.Sleep(time.Second)
				}
			}
		})
	})
}

// A lease starts when Redis runs the request, not when its reply comes.
func TestLossIsAnnouncedFirstThoughRepliesAreSlow(t *testing.T) {
	bubbles(t, stored, func(w *world, p primitive) {
		c := w.client()
		require.NoError(w, w.take(p, c).release(w.ctx))
		c.SetLatency(virtual.Latency, 450*ms)
		h := w.in(3*time.Second, p.start(w.ctx, c, name, 0))
		w.notFor(lease+lease/6, "the hold ends", h.Done())
		c.BlackHole()
		w.requireLostInTime(h, lease)
	})
}

func TestLossIsAnnouncedFirstWhenWritesAreRefused(t *testing.T) {
	each(t, stored, func(t *testing.T, p primitive) {
		bubbles(t, []model.Refusal{model.NoReplicas, model.ReadOnly}, func(w *world, refusal model.Refusal) {
			h := w.take(p, w.client())
			w.server.With(func(r *model.Redis) { r.Refuse = refusal })
			w.notFor(lease-time.Second, "the hold ends", h.Done())
			w.requireLostInTime(h, time.Second)
		})
	})
}

func TestUnacknowledgedHoldIsLostAsItsLeaseEnds(t *testing.T) {
	bubbles(t, stored, func(w *world, p primitive) {
		w.server.SetReplicas(1)
		h := w.take(p, w.client(rcoord.WithReplicaAck(1, 500*ms)))
		w.server.SetReplicas(0)
		w.notFor(lease-time.Second, "the hold ends", h.Done())
		w.requireLostInTime(h, time.Second-promptly)
	})
}

func TestDefaultLeaseIs30sAndIsRenewedEveryThird(t *testing.T) {
	bubbles(t, leased, func(w *world, p primitive) {
		c := w.client()
		h := w.take(p, c)
		require.InDelta(w, lease, w.left(name), float64(promptly))
		time.Sleep(lease / 2) // The script is loaded by then.
		c.Requests(virtual.Script(name))
		w.notFor(4*lease, "the hold ends", h.Done())
		renewals := c.Requests(virtual.Script(name))
		require.GreaterOrEqual(w, len(renewals), 11)
		for i, next := range renewals[1:] {
			period := next.Sent.Sub(renewals[i].Sent)
			if p == timestamp && period < 100*ms {
				continue // A renewal changes the value, which has the holder check its hold.
			}
			require.LessOrEqual(w, period, lease/3+promptly)
			require.GreaterOrEqual(w, period, lease/3*9/10-100*ms, "jitter is a tenth at most")
		}
	})
}

func TestFixedLeaseIsLostJustBeforeItEnds(t *testing.T) {
	bubbles(t, leased, func(w *world, p primitive) {
		h := w.in(settled, p.start(w.ctx, w.client(), name, 10*time.Second))
		w.notFor(9750*ms, "the hold ends", h.Done())
		require.NoError(w, h.extend(w.ctx, 5*time.Second))
		w.notFor(4800*ms, "the extended hold ends", h.Done())
		w.requireLostInTime(h, 200*ms)
	})
}

func TestHoldSurvivesAnOutageOfTwoThirdsOfItsLeaseLessASecond(t *testing.T) {
	each(t, stored, func(t *testing.T, p primitive) {
		each(t, outages, func(t *testing.T, o outage) {
			bubbles(t, []time.Duration{6 * time.Second, lease}, func(w *world, ttl time.Duration) {
				c := w.client(rcoord.WithWatchdogTTL(ttl))
				h := w.take(p, c)
				// The worst moment is just before a renewal.
				for _, since := range []time.Duration{ttl/3 - promptly, ttl/3*9/10 - promptly, promptly} {
					w.afterRenewal(c)
					time.Sleep(since)
					end := w.begin(o, c)
					w.notFor(2*ttl/3-time.Second, "the hold ends in the outage", h.Done())
					end()
					w.notFor(ttl, "the hold ends after the outage", h.Done())
				}
				require.NoError(w, h.release(w.ctx))
			})
		})
	})
}

func TestNextWaiterIsInWithin100msOfTheLeasesEnd(t *testing.T) {
	each(t, leased, func(t *testing.T, p primitive) {
		bubbles(t, []string{"tracking", "no tracking"}, func(w *world, mode string) {
			waiter := w.connect(mode == "tracking")
			// The lease ends at various points between two heartbeats.
			for _, ttl := range []time.Duration{400 * ms, 1150 * ms, 2700 * ms, 5050 * ms} {
				holder := w.client(rcoord.WithWatchdogTTL(ttl))
				w.take(p, holder)
				waiting := w.queue(p.rival(), waiter)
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
	bubbles(t, leased, func(w *world, p primitive) {
		h := w.in(settled, p.start(w.ctx, w.client(), name, time.Hour))
		waiting := w.queue(p.rival(), w.client())
		require.NoError(w, h.extend(w.ctx, 200*ms))
		w.in(w.left(name)+100*ms, waiting)
	})
}

func TestNextLeaderIsInWithin100msOfTheLeasesEnd(t *testing.T) {
	bubble(t, func(w *world) {
		campaign := func(c *client) <-chan struct{} {
			elected, elect := context.WithCancel(w.ctx)
			start(func() error {
				return rleader.New(c.Client, name).Run(w.ctx, func(ctx context.Context) error {
					elect()
					<-ctx.Done()
					return nil
				})
			})
			return elected.Done()
		}
		first := w.client()
		w.within(settled, "the first leads", campaign(first))
		second := campaign(w.client())
		w.notFor(lease+350*ms, "the second leads", second)
		first.Cut()
		w.notFor(w.left(name), "the second leads", second)
		w.within(100*ms, "the second leads", second)
	})
}

func TestHandedOverLeaseIsRaisedAfter50ms(t *testing.T) {
	each(t, queued, func(t *testing.T, p primitive) {
		bubbles(t, []time.Duration{0, lease}, func(w *world, fixed time.Duration) {
			open := w.shut(p, w.client(), name)
			waiting := p.start(w.ctx, w.client(), name, fixed)
			time.Sleep(settled)
			open()
			w.in(promptly, waiting)
			if fixed == 0 { // A fixed lease may be raised before the call returns.
				require.LessOrEqual(w, w.left(name), 3*time.Second)
			}
			time.Sleep(50*ms + promptly)
			require.Greater(w, w.left(name), lease-100*ms)
		})
	})
}

func TestHandedOverHoldIsLostWithin3sOfAnOutageThatBeginsAtOnce(t *testing.T) {
	bubbles(t, queued, func(w *world, p primitive) {
		open, c := w.shut(p, w.client(), name), w.client()
		waiting := w.queue(p, c)
		open()
		h := w.in(promptly, waiting)
		c.BlackHole()
		w.requireLostInTime(h, 3*time.Second)
	})
}

func TestRemovedKeyEndsAOneSecondOldHoldWithin250ms(t *testing.T) {
	each(t, leased, func(t *testing.T, p primitive) {
		bubbles(t, []time.Duration{0, time.Hour}, func(w *world, fixed time.Duration) {
			c := w.client()
			// The second comes just after a renewal, which invalidates the key too.
			for _, age := range []time.Duration{time.Second, lease/3 + promptly} {
				h := w.in(settled, p.start(w.ctx, c, name, fixed))
				w.notFor(age, "the hold ends", h.Done())
				w.server.Do("DEL", name)
				w.within(250*ms, "the holder hears", h.Done())
				require.ErrorIs(w, context.Cause(h), rcoord.ErrLost)
			}
		})
	})
}

func TestWithoutTrackingARemovedKeyEndsAHoldAtItsNextRenewal(t *testing.T) {
	bubbles(t, leased, func(w *world, p primitive) {
		h := w.take(p, w.connect(false))
		w.server.Do("DEL", name)
		w.within(lease/3+promptly, "the holder hears", h.Done())
		require.ErrorIs(w, context.Cause(h), rcoord.ErrLost)
	})
}

func TestUnreachableReleaseCostsOneLease(t *testing.T) {
	each(t, leased, func(t *testing.T, p primitive) {
		bubbles(t, []outage{blackHole, cut}, func(w *world, o outage) {
			c := w.client()
			h, waiting := w.take(p, c), w.queue(p.rival(), w.client())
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
		h, waiting := w.take(p, c), w.queue(p.rival(), w.client())
		c.Cut()
		require.ErrorIs(w, w.returns(4*time.Second, start(func() error { return h.release(w.ctx) })), rcoord.ErrUnavailable)
		w.notFor(5*time.Second, "the waiter is in", waiting.done)
		c.Heal()
		w.in(heartbeat, waiting)
	})
}

func TestMinHoldSurvivesAResentAcquireWhoseHoldIsLost(t *testing.T) {
	const short = 1500 * ms
	leases := map[string]rlock.Option{"fixed": rlock.WithFixedTTL(short), "renewed": rlock.WithWatchdogTTL(short)}
	each(t, []string{"fixed", "renewed"}, func(t *testing.T, kind string) {
		bubbles(t, []primitive{lock, fair, setNX, timestamp}, func(w *world, p primitive) {
			c := w.client()
			dropped := c.Trap(virtual.DropReply, virtual.Script(name))
			held, h, err := p.mutex(c, name, leases[kind], rlock.WithMinHold(time.Hour)).TryLock(w.ctx)
			require.NoError(w, err)
			w.within(0, "the first reply is dropped", dropped.Sprung())
			require.Greater(w, w.left(name), time.Hour-promptly) // The holder could die now.

			c.Cut()
			w.within(short, "the held ctx ends", held.Done())
			require.ErrorIs(w, context.Cause(held), rcoord.ErrLost)
			c.Heal()
			require.ErrorIs(w, h.Unlock(w.ctx), rcoord.ErrLost)
			time.Sleep(time.Hour - short - time.Second)
			require.ErrorIs(w, p.mutex(w.client(), name).TryDo(w.ctx, nothing), rcoord.ErrNotAcquired)
		})
	})
}

func TestMinHoldLastsExactly(t *testing.T) {
	bubble(t, func(w *world) {
		const period = 45 * time.Second
		require.NoError(w, rlock.New(w.client().Client, name, rlock.WithMinHold(period)).Do(w.ctx, func(context.Context) error {
			time.Sleep(15 * time.Second)
			return nil
		}))
		waiting := lock.start(w.ctx, w.client(), name, 0)
		w.notFor(period-15*time.Second-promptly, "the waiter is in", waiting.done)
		w.in(promptly+100*ms, waiting)
	})
}

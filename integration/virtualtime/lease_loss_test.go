package virtualtime_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/model"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/virtual"
)

// requireLostInTime waits for a hold's loss, which must come while Redis still has its lease.
func (w *world) requireLostInTime(h *hold, ttl time.Duration) {
	w.Helper()
	w.within(ttl, "the loss is announced", h.Done())
	require.Positive(w, w.left(name), "the lease had ended in Redis")
	require.ErrorIs(w, context.Cause(h), rcoord.ErrLost)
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
		h := w.in(3*time.Second, startAcquire(w.ctx, p, c, name))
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

func TestFixedLeaseIsLostJustBeforeItEnds(t *testing.T) {
	bubbles(t, withHandle, func(w *world, p primitive) {
		h := w.in(settled, startAcquire(w.ctx, p, w.client(), name, primitives.Fixed(10*time.Second)))
		w.notFor(9750*ms, "the hold ends", h.Done())
		require.NoError(w, h.extend(w.ctx, 5*time.Second))
		w.notFor(4800*ms, "the extended hold ends", h.Done())
		w.requireLostInTime(h, 200*ms)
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
	eachLease(t, leased.Without(primitives.SeveralKeys), time.Hour, func(w *world, p primitive, fixed []primitives.Option) {
		c := w.client()
		// The second comes just after a renewal, which invalidates the key too.
		for _, age := range []time.Duration{time.Second, lease/3 + promptly} {
			h := w.in(settled, startAcquire(w.ctx, p, c, name, fixed...))
			w.notFor(age, "the hold ends", h.Done())
			w.server.Do("DEL", name)
			w.within(250*ms, "the holder hears", h.Done())
			require.ErrorIs(w, context.Cause(h), rcoord.ErrLost)
		}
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

func TestFixedHoldWithoutTrackingHearsOfItsRemovalWithin10s(t *testing.T) {
	bubbles(t, withHandle.Without(primitives.SeveralKeys), func(w *world, p primitive) {
		c := w.connect(false)
		for _, age := range []time.Duration{0, 10*time.Second + promptly, 95 * time.Second} {
			h := w.in(settled, startAcquire(w.ctx, p, c, name, primitives.Fixed(time.Hour)))
			w.notFor(age, "the hold ends", h.Done())
			w.server.Do("DEL", name)
			w.within(10*time.Second+promptly, "the holder hears", h.Done())
			require.ErrorIs(w, context.Cause(h), rcoord.ErrLost)
		}
	})
}

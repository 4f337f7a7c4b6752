package suite

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

func TestJobOfThreeLeasesKeepsItsHold(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		caller, cancel := context.WithCancel(s.ctx)
		defer cancel()
		h := s.in(start(caller, s.gate(s.client(), watchdog(short)))).hold
		pending := s.queue(s.rival(s.client()))
		harness.Never(t, short, "the held ctx ends", h.ctx.Done())

		cancel() // The job may go on running, so the hold must too.
		requireOnly(t, h.ctx.Err(), context.Canceled)
		harness.Never(t, 2*short, "b is in", pending)
		require.NoError(t, h.Err())
		require.LessOrEqual(t, s.ttl(), short+time.Millisecond)
		s.unlock(h)
		s.unlock(s.in(pending).hold)
	})
}

func TestFailedRenewalIsRetried(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied(rcoord.WithWatchdogTTL(short))
		dropped := link.Once(proxy.DropRequest, s.scripts(), proxy.Script("renew"))
		h := s.lock(s.gate(a))
		harness.Never(t, 3*short, "the hold is lost", h.Done())
		require.Equal(t, 1, dropped.Hits())
		s.requireBusy(s.client())
		s.unlock(h)
	})
}

func TestExtremeDurations(t *testing.T) {
	t.Parallel()
	const decade = 10 * 365 * 24 * time.Hour
	each(t, leased, func(t *testing.T, s *scene) {
		a, b := s.client(), s.client()
		for _, d := range []time.Duration{math.MinInt64, -time.Second, 0, time.Microsecond, 99 * time.Millisecond, math.MaxInt64} {
			for argument, lease := range map[string]option{"WithWatchdogTTL": watchdog(d), "WithFixedTTL": fixed(d)} {
				_, err := s.gate(a, lease).lock(s.ctx)
				requireOnly(t, err, rcoord.ErrInvalid)
				require.ErrorContains(t, err, argument)
			}
		}
		_, err := s.gate(a, wait(-1)).lock(s.ctx)
		requireOnly(t, err, rcoord.ErrInvalid)
		require.Empty(t, s.Keys())

		for _, lease := range []option{watchdog(decade), fixed(decade)} {
			h := s.lock(s.gate(a, lease, wait(time.Nanosecond)))
			require.Greater(t, s.ttl(), decade-time.Minute)
			for _, d := range []time.Duration{0, time.Nanosecond, 500 * time.Microsecond} {
				_, err := s.rival(b, wait(d)).lock(s.ctx)
				requireOnly(t, err, rcoord.ErrNotAcquired)
			}
			harness.Within(t, harness.Promptly, "b's tickets have gone", func() bool { return s.tickets() == 0 })
			pending := s.queue(s.rival(b, lease, wait(math.MaxInt64)))
			requireLive(t, h)
			s.unlock(h)
			s.unlock(s.in(pending).hold)
		}
	})
}

func TestScriptFlushDuringAHold(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.Private(t, harness.Spec{}), mutex)
	a, b := s.client(), s.client()
	var releases []func()
	for _, p := range leased {
		one := s.on(p, p.name)
		h := one.lock(one.gate(a, watchdog(short)))
		pending := one.queue(one.rival(b))
		releases = append(releases, func() {
			requireLive(t, h)
			require.NoError(t, s.OnAll("SCRIPT", "FLUSH"))
			one.unlock(h)
			one.unlock(one.in(pending).hold)
		})
	}
	require.NoError(t, s.OnAll("SCRIPT", "FLUSH"))
	time.Sleep(short + moment)
	for _, release := range releases {
		release()
	}
}

func TestKilledHolderIsSucceededWhenItsLeaseEnds(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		holder := s.Worker(holdJob.Name, s.p.name, s.name)
		holder.Expect("held")
		pending := s.queue(s.rival(s.client()))
		require.Empty(t, pending)
		holder.Kill()
		end := time.Now().Add(s.ttl())

		next := s.inWithin(short+slack, pending)
		require.Greater(t, next.at.Sub(end), -10*time.Millisecond, "in before the lease had ended")
		s.unlock(next.hold)
	})
}

// Package bounds asserts how soon.
func TestNextWaiterIsInWhenAFixedLeaseEnds(t *testing.T) {
	each(t, leased, func(_ *testing.T, s *scene) {
		a, b := s.client(), s.client()
		s.lock(s.gate(a, fixed(brief)))
		s.unlock(s.lock(s.rival(b)))
	})
}

func TestKilledReaderDoesNotOutliveItsOwnLease(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.New(t), reader)
	first := s.Worker(holdJob.Name, reader.name, s.name)
	first.Expect("held")
	second := s.lock(s.gate(s.client())) // Its long lease keeps the key.
	pending := s.queue(s.rival(s.client()))
	first.Kill()

	harness.Never(t, 3*short, "the writer is in", pending)
	s.unlock(second)
	s.unlock(s.in(pending).hold)
}

func TestHandedOverHoldGetsItsFullLease(t *testing.T) {
	t.Parallel()
	for name, lease := range map[string]option{"watchdog": watchdog(long), "fixed": fixed(long)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			each(t, leased, func(t *testing.T, s *scene) {
				reopen := s.shut(s.client())
				pending := s.queue(s.gate(s.client(), lease))
				reopen()
				h := s.in(pending).hold
				harness.Within(t, claimTTL, "the TTL is raised", func() bool { return s.ttl() > long/2 })
				s.unlock(h)
			})
		})
	}
}

func TestExtendLengthensAFixedLease(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a := s.client()
		h := s.lock(s.gate(a, fixed(short)))
		require.NoError(t, h.Extend(s.ctx, long))
		require.Greater(t, s.ttl(), long/2)
		harness.Never(t, short+moment, "the hold ends with its first lease", h.Done())
		s.requireBusy(a)
		s.unlock(h)
		requireOnly(t, h.Extend(s.ctx, long), rcoord.ErrNotHeld)
		require.False(t, s.taken())
	})
}

func TestExtendShortensAFixedLease(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		h := s.lock(s.gate(s.client(), fixed(long)))
		pending := s.queue(s.rival(s.client()))
		require.NoError(t, h.Extend(s.ctx, short))
		next := s.inWithin(short+slack, pending)
		requireOnly(t, h.Err(), rcoord.ErrLost)
		s.unlock(next.hold)
	})
}

func TestUnansweredExtendCountsAsTheShorterLease(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a, link := s.proxied()
		h := s.lock(s.gate(a, fixed(long)))
		link.Always(proxy.DropPush)
		held := link.Always(proxy.HoldReply, s.scripts())
		extending := harness.Go(func() error { return h.Extend(s.ctx, brief) })
		harness.Await(t, "Redis has shortened the lease", held.Hit())
		s.awaitLoss(h)
		held.Release()
		require.Error(t, harness.Await(t, "Extend returns", extending))
	})
}

func TestExtendIsRefused(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, s *scene) {
		a := s.client()
		h := s.lock(s.gate(a))
		requireOnly(t, h.Extend(s.ctx, time.Hour), rcoord.ErrInvalid)
		s.unlock(h)

		h = s.lock(s.gate(a, fixed(long)))
		for _, d := range []time.Duration{-time.Second, 0, time.Microsecond, math.MaxInt64} {
			requireOnly(t, h.Extend(s.ctx, d), rcoord.ErrInvalid)
		}
		requireLive(t, h)
		require.InDelta(t, long, s.ttl(), float64(long/2))
		s.unlock(h)
	})
}

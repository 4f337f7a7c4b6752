package realredis_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

// doAfterLoss returns the error of a Do whose lock goes to another, unheard, during the work.
// meddle is called before the release.
func (f *fixture) doAfterLoss(meddle func(link *proxy.Proxy, release proxy.Match)) (releases int, err error) {
	f.t.Helper()
	a, link := f.proxied()
	b := f.client()
	release := func(c proxy.Command) bool { return proxy.Script("release")(c) && slices.Contains(c.Args, f.name) }
	var next hold
	err = f.gate(a).Do(f.ctx, func(held context.Context) error {
		link.Always(proxy.DropRequest, proxy.Script("renew"))
		f.Do("DEL", f.name)
		rival := f.p.Rival()
		if rival.Is(primitives.SeveralKeys) {
			rival = primitives.Lock // The other member is still a's.
		}
		next = f.lock(rival.Open(b, f.name))
		require.NoError(f.t, held.Err())
		meddle(link, release)
		return nil
	})
	f.unlock(next)
	return link.Count(release), err
}

func TestResentReleaseThatFindsNoHoldHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	for name, action := range map[string]proxy.Action{"request": proxy.DropRequest, "reply": proxy.DropReply} {
		t.Run(name+" is dropped", func(t *testing.T) {
			t.Parallel()
			each(t, leased, func(t *testing.T, f *fixture) {
				releases, err := f.doAfterLoss(func(link *proxy.Proxy, release proxy.Match) { link.Once(action, release) })
				require.Greater(t, releases, 1)
				require.ErrorIs(t, err, rcoord.ErrUnknownOutcome)
				require.NotErrorIs(t, err, rcoord.ErrLost)
			})
		})
	}
}

func TestSlowReleaseThatFindsNoHoldReportsTheLoss(t *testing.T) {
	t.Parallel()
	for _, delay := range []time.Duration{300 * time.Millisecond, 1200 * time.Millisecond} {
		t.Run(delay.String(), func(t *testing.T) {
			t.Parallel()
			each(t, leased, func(t *testing.T, f *fixture) {
				releases, err := f.doAfterLoss(func(link *proxy.Proxy, release proxy.Match) {
					time.AfterFunc(delay, link.Always(proxy.HoldReply, release).Release)
				})
				if releases > 1 && errors.Is(err, rcoord.ErrUnknownOutcome) {
					return // The silence made it send a copy, which may have run first.
				}
				requireOnly(t, err, rcoord.ErrLost)
			})
		})
	}
}

func TestUnlockAfterLossAndTwice(t *testing.T) {
	t.Parallel()
	each(t, withHandle, func(t *testing.T, f *fixture) {
		a := f.client()
		h := f.lock(f.gate(a, fixed(brief)))
		f.awaitLoss(h)
		requireOnly(t, h.Unlock(f.ctx), rcoord.ErrLost)
		requireOnly(t, h.Unlock(f.ctx), rcoord.ErrNotHeld)

		h = f.lock(f.gate(a))
		f.remove()
		successor := f.lock(f.rival(a))
		requireOnly(t, h.Unlock(f.ctx), rcoord.ErrLost)

		f.unlock(successor)
		require.True(t, isClosed(successor.Ctx.Done()))
		require.True(t, isClosed(successor.Done()))
		requireOnly(t, successor.Err(), rcoord.ErrNotHeld)
		h = f.lock(f.gate(a))
		requireOnly(t, successor.Unlock(f.ctx), rcoord.ErrNotHeld)
		f.unlock(h)
	})
}

func TestDoReleasesHoweverItsFunctionEnds(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a := f.client()
		err := f.gate(a).Do(f.ctx, func(context.Context) error { return errWork })
		requireOnly(t, err, errWork)
		require.NotErrorAs(t, err, new(*rcoord.AcquireError))
		require.False(t, f.taken())

		require.PanicsWithValue(t, errWork, func() { _ = f.gate(a).Do(f.ctx, func(context.Context) error { panic(errWork) }) })
		require.False(t, f.taken())

		if !f.p.Is(primitives.Handle) {
			return // The rest needs a fixed lease.
		}
		for _, result := range []error{nil, errWork} {
			err := f.gate(a, fixed(brief)).Do(f.ctx, func(held context.Context) error {
				harness.Await(t, "the held ctx ends", held.Done())
				return result
			})
			requireOnly(t, err, rcoord.ErrLost)
			require.Equal(t, result != nil, errors.Is(err, errWork))
		}
	})
}

func TestReleaseReplyIsDropped(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		h := f.lock(f.gate(a))
		pending := f.queue(f.rival(f.client()))
		dropped := link.Once(proxy.DropReply, f.scripts(), proxy.Script("release"))
		err := h.Unlock(f.ctx)
		require.ErrorIs(t, err, rcoord.ErrUnknownOutcome, "the copy cannot tell the first one's work from a loss")
		require.NotErrorIs(t, err, rcoord.ErrLost)
		require.Equal(t, 1, dropped.Hits())

		next := f.in(pending)
		f.requireBusy(a)
		f.unlock(next.hold)
	})
}

func TestUnlockRequestIsDropped(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		g := f.gate(a, watchdog(claimTTL))
		h := f.lock(g)
		dropped := link.Always(proxy.DropRequest, f.scripts(), proxy.Script("release"))
		requireOnly(t, h.Unlock(f.ctx), rcoord.ErrUnavailable)
		dropped.Release()

		f.unlock(f.lock(g))
		f.unlock(f.lock(f.rival(f.client())))
		f.awaitFree()
		f.requireSilent(link, claimTTL/3+moment)
	})
}

func TestFailedUnlockIsRetriedInTheBackground(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		h := f.lock(f.gate(a))
		link.Cut()
		requireOnly(t, h.Unlock(f.ctx), rcoord.ErrUnavailable)
		require.True(t, f.taken())
		link.Heal()
		f.awaitFree()
	})
}

func TestUnlockWithACancelledContextReleases(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a := f.client()
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		h := f.in(start(ctx, f.gate(a))).hold
		cancel()
		require.NoError(t, h.Unlock(ctx))
		require.False(t, f.taken())
	})
}

func TestUnlockOnACutLinkCostsOneLease(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		h := f.lock(f.gate(a, watchdog(short)))
		pending := f.queue(f.rival(f.client()))
		// Renewals would still get through, and keep the lock for ever if they went on.
		link.Always(proxy.DropRequest, f.scripts(), proxy.Not(proxy.Script("renew")))
		requireOnly(t, h.Unlock(f.ctx), rcoord.ErrUnavailable)
		require.True(t, isClosed(h.Ctx.Done()))
		f.unlock(f.inWithin(short+slack, pending).hold)
	})
}

package realredis_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rlock"
)

// tidying is how long to watch for what a client does in the background after a call has failed.
const tidying = 2 * time.Second

// requireKept fails the test if the key goes, at any look during d.
func (f *fixture) requireKept(key string, d time.Duration) {
	f.t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(tick / 10) {
		require.True(f.t, f.exists(key), "the lock was freed")
	}
}

// eachWay runs forEachMutex for each of the ways.
func eachWay[W any](t *testing.T, ways map[string]W, test func(t *testing.T, f *fixture, mutex primitives.NewMutex, way W)) {
	t.Parallel()
	for name, way := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			forEachMutex(t, func(t *testing.T, f *fixture, mutex primitives.NewMutex) { test(t, f, mutex, way) })
		})
	}
}

// Package virtualtime has such a hold lost.
func TestMinHoldSurvivesAResentAcquire(t *testing.T) {
	leases := map[string]rlock.Option{"fixed": rlock.WithFixedTTL(time.Minute), "renewed": rlock.WithWatchdogTTL(time.Minute)}
	eachWay(t, leases, func(t *testing.T, f *fixture, mutex primitives.NewMutex, lease rlock.Option) {
		c, link := f.proxied()
		name := f.Name("job")
		dropped := link.Once(proxy.DropReply, proxy.Script(), proxy.Touching(name))
		_, h := take(f.ctx, t, mutex(c, name, lease, rlock.WithMinHold(time.Hour)).TryLock)
		require.Equal(t, 1, dropped.Hits())
		f.requireTTL(name, time.Hour) // The holder could die now.
		require.NoError(t, h.Unlock(f.ctx))
		f.requireKept(name, tidying)
		requireBusy(t, mutex(f.client(), name).TryDo(f.ctx, nothing))
	})
}

func TestFailedMinHoldAcquireIsGoneWithinALeaseOrSaysSo(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, f *fixture, mutex primitives.NewMutex) {
		c, link := f.proxied(rcoord.WithWatchdogTTL(short))
		name := f.Name("job")
		kept := link.Once(proxy.HoldReply, proxy.Script(), proxy.Touching(name))
		pending := startGrant(f.ctx, mutex(c, name, rlock.WithMinHold(time.Hour)).TryLock)
		harness.Await(t, "the acquire has run", kept.Hit())
		link.Cut()
		err := harness.Await(t, "the acquire fails", pending).err
		require.ErrorIs(t, err, rcoord.ErrUnavailable)
		require.NoError(t, c.Close())
		if !errors.Is(err, rcoord.ErrUnknownOutcome) {
			f.awaitGone(name)
		}
	})
}

func TestCancelledMinHoldAcquireLeavesThePeriodUnused(t *testing.T) {
	delays := map[string]proxy.Action{"late request": proxy.HoldRequest, "late reply": proxy.HoldReply}
	eachWay(t, delays, func(t *testing.T, f *fixture, mutex primitives.NewMutex, delay proxy.Action) {
		c, link := f.proxied()
		name := f.Name("job")
		require.NoError(t, mutex(c, name).Do(f.ctx, nothing)) // The server now has the scripts.
		kept := link.Once(delay, proxy.Script(), proxy.Touching(name))
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		pending := startGrant(ctx, mutex(c, name, rlock.WithMinHold(time.Hour)).TryLock)
		harness.Await(t, "the acquire is under way", kept.Hit())
		cancel()
		require.ErrorIs(t, harness.Await(t, "the acquire fails", pending).err, context.Canceled)
		kept.Release()
		if delay == proxy.HoldRequest {
			harness.Await(t, "the request runs", kept.Answered())
		}
		f.awaitGone(name)
	})
}

func TestFailedTransferKeepsAMinimumHold(t *testing.T) {
	drops := map[string]proxy.Action{"no request arrives": proxy.DropRequest, "no reply arrives": proxy.DropReply}
	eachWay(t, drops, func(t *testing.T, f *fixture, mutex primitives.NewMutex, drop proxy.Action) {
		c, link := f.proxied()
		name := f.Name("job")
		held, h := take(f.ctx, t, mutex(c, name, rlock.WithMinHold(time.Hour)).Lock)
		dropped := link.Always(drop, proxy.Script(), proxy.Touching(name))
		require.ErrorIs(t, errOf(h.Transfer(held, time.Minute)), rcoord.ErrUnavailable)
		dropped.Release()
		f.requireKept(name, tidying)
		require.Greater(t, f.ttlOf(name), time.Hour-time.Minute)
	})
}

package toolkit_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
)

// tidying is how long to watch for what a client does in the background after a call has failed.
const tidying = 2 * time.Second

// requireKept fails the test if the key goes, at any look during d.
func (l *lab) requireKept(key string, d time.Duration) {
	l.t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(moment / 10) {
		require.True(l.t, l.exists(key), "the lock was freed")
	}
}

// eachWay runs forEachMutex for each of the ways.
func eachWay[W any](t *testing.T, ways map[string]W, test func(t *testing.T, l *lab, mutex newMutex, way W)) {
	t.Parallel()
	for name, way := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			forEachMutex(t, func(t *testing.T, l *lab, mutex newMutex) { test(t, l, mutex, way) })
		})
	}
}

// Package bounds has such a hold lost.
func TestMinHoldSurvivesAResentAcquire(t *testing.T) {
	leases := map[string]rlock.Option{"fixed": rlock.WithFixedTTL(time.Minute), "renewed": rlock.WithWatchdogTTL(time.Minute)}
	eachWay(t, leases, func(t *testing.T, l *lab, mutex newMutex, lease rlock.Option) {
		c, link := l.Proxied()
		name := l.Name("job")
		dropped := link.Once(proxy.DropReply, proxy.Script(), proxy.Touching(name))
		_, h := take(l.ctx, t, mutex(c, name, lease, rlock.WithMinHold(time.Hour)).TryLock)
		require.Equal(t, 1, dropped.Hits())
		l.requireTTL(name, time.Hour) // The holder could die now.
		require.NoError(t, h.Unlock(l.ctx))
		l.requireKept(name, tidying)
		requireBusy(t, mutex(l.Client(), name).TryDo(l.ctx, nothing))
	})
}

func TestFailedMinHoldAcquireIsGoneWithinALeaseOrSaysSo(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, l *lab, mutex newMutex) {
		c, link := l.Proxied(rcoord.WithWatchdogTTL(shortLease))
		name := l.Name("job")
		kept := link.Once(proxy.HoldReply, proxy.Script(), proxy.Touching(name))
		pending := start(l.ctx, mutex(c, name, rlock.WithMinHold(time.Hour)).TryLock)
		harness.Await(t, "the acquire has run", kept.Hit())
		link.Cut()
		err := harness.Await(t, "the acquire fails", pending).err
		require.ErrorIs(t, err, rcoord.ErrUnavailable)
		require.NoError(t, c.Close())
		if !errors.Is(err, rcoord.ErrUnknownOutcome) {
			l.awaitGone(name)
		}
	})
}

func TestCancelledMinHoldAcquireLeavesThePeriodUnused(t *testing.T) {
	delays := map[string]proxy.Action{"late request": proxy.HoldRequest, "late reply": proxy.HoldReply}
	eachWay(t, delays, func(t *testing.T, l *lab, mutex newMutex, delay proxy.Action) {
		c, link := l.Proxied()
		name := l.Name("job")
		require.NoError(t, mutex(c, name).Do(l.ctx, nothing)) // The server now has the scripts.
		kept := link.Once(delay, proxy.Script(), proxy.Touching(name))
		ctx, cancel := context.WithCancel(l.ctx)
		defer cancel()
		pending := start(ctx, mutex(c, name, rlock.WithMinHold(time.Hour)).TryLock)
		harness.Await(t, "the acquire is under way", kept.Hit())
		cancel()
		require.ErrorIs(t, harness.Await(t, "the acquire fails", pending).err, context.Canceled)
		kept.Release()
		if delay == proxy.HoldRequest {
			harness.Await(t, "the request runs", kept.Answered())
		}
		l.awaitGone(name)
	})
}

func TestFailedTransferKeepsAMinimumHold(t *testing.T) {
	drops := map[string]proxy.Action{"no request arrives": proxy.DropRequest, "no reply arrives": proxy.DropReply}
	eachWay(t, drops, func(t *testing.T, l *lab, mutex newMutex, drop proxy.Action) {
		c, link := l.Proxied()
		name := l.Name("job")
		held, h := take(l.ctx, t, mutex(c, name, rlock.WithMinHold(time.Hour)).Lock)
		dropped := link.Always(drop, proxy.Script(), proxy.Touching(name))
		require.ErrorIs(t, errOf(h.Transfer(held, time.Minute)), rcoord.ErrUnavailable)
		dropped.Release()
		l.requireKept(name, tidying)
		require.Greater(t, l.ttl(name), time.Hour-time.Minute)
	})
}

// failResume transfers a lock, and has a Resume of it time out while the proxy delays it.
func (l *lab) failResume(mutex newMutex, name string, delay proxy.Action) (token string, kept *proxy.Rule) {
	l.t.Helper()
	c, link := l.Proxied()
	m := mutex(c, name)
	held, h := take(l.ctx, l.t, resuming(m, l.park(m, time.Hour))) // The server now has the scripts.
	token = must(h.Transfer(held, time.Hour))(l.t)

	kept = link.Once(delay, proxy.Script(), proxy.Touching(name))
	ctx, cancel := context.WithTimeout(l.ctx, 5*moment)
	defer cancel()
	require.ErrorIs(l.t, refusal(m.Resume(ctx, token)), context.DeadlineExceeded)
	harness.Await(l.t, "the request had left", kept.Hit())
	return token, kept
}

func TestResumeThatTimesOutLeavesTheLockTakenAndTheTokenGood(t *testing.T) {
	type way struct {
		delay  proxy.Action
		length time.Duration
	}
	eachWay(t, map[string]way{
		"late reply": {proxy.HoldReply, moment}, "late request": {proxy.HoldRequest, moment}, "overtaken request": {proxy.HoldRequest, tidying},
	}, func(t *testing.T, l *lab, mutex newMutex, w way) {
		name, other := l.Name("export"), l.Client()
		token, kept := l.failResume(mutex, name, w.delay)
		l.requireKept(name, w.length)
		kept.Release()
		if w.delay == proxy.HoldRequest {
			harness.Await(t, "the request runs", kept.Answered())
		}
		l.requireKept(name, tidying)

		_, h := take(l.ctx, t, resuming(mutex(other, name), token))
		require.NoError(t, h.Unlock(l.ctx))
		require.False(t, l.exists(name))
	})
}

func TestResumeThatArrivesLateLeavesTheWinnersHoldAlone(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, l *lab, mutex newMutex) {
		name, other := l.Name("export"), l.Client()
		token, kept := l.failResume(mutex, name, proxy.HoldRequest)
		_, h := take(l.ctx, t, resuming(mutex(other, name), token))
		kept.Release()
		harness.Await(t, "the request runs", kept.Answered())
		l.requireKept(name, tidying)
		require.ErrorIs(t, refusal(mutex(other, name).Resume(l.ctx, token)), rcoord.ErrNotHeld)
		require.NoError(t, h.Unlock(l.ctx))
	})
}

func TestStatusDoesNotShowATransfersToken(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, l *lab, mutex newMutex) {
		c, name := l.Client(), l.Name("export")
		m := mutex(c, name)
		token := l.park(m, time.Minute)
		status := must(m.Status(l.ctx))(t)
		require.True(t, status.Locked)
		require.NotContains(t, fmt.Sprint(status), token)
		require.NotContains(t, fmt.Sprint(must(rlock.NewRW(c, name).Status(l.ctx))(t)), token)
		require.NotContains(t, fmt.Sprint(must(rleader.New(c, name).Leader(l.ctx))(t)), token)
	})
}

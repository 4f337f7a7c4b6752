package realredis_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
)

// requireBusy fails the test unless c is refused as a rival.
func (f *fixture) requireBusy(c *rcoord.Client) {
	f.t.Helper()
	_, err := f.rival(c).TryLock(f.ctx)
	requireOnly(f.t, err, rcoord.ErrNotAcquired)
}

// requireSilent fails the test if a script about the name passes link during d.
func (f *fixture) requireSilent(link *proxy.Proxy, d time.Duration) {
	f.t.Helper()
	link.ResetLog()
	time.Sleep(d)
	require.Empty(f.t, link.Commands(f.scripts()))
}

// awaitLoss fails the test unless h promptly reports its loss in every way.
func (f *fixture) awaitLoss(h hold) {
	f.t.Helper()
	harness.Await(f.t, "the held ctx ends", h.Ctx.Done())
	harness.Await(f.t, "Done is closed", h.Done())
	requireOnly(f.t, context.Cause(h.Ctx), rcoord.ErrLost)
	requireOnly(f.t, h.Err(), rcoord.ErrLost)
}

// requireOnly fails the test unless err matches all of want, and no other sentinel.
func requireOnly(t *testing.T, err error, want ...error) {
	t.Helper()
	for _, sentinel := range want {
		require.ErrorIs(t, err, sentinel)
	}
	for _, sentinel := range sentinels {
		if !slices.Contains(want, sentinel) {
			require.NotErrorIs(t, err, sentinel)
		}
	}
}

// requireLive fails the test unless h is held.
func requireLive(t *testing.T, h hold) {
	t.Helper()
	require.NoError(t, h.Err())
	require.NoError(t, context.Cause(h.Ctx))
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// must turns a call's results into a function that gives the value, or fails the test.
func must[T any](value T, err error) func(require.TestingT) T {
	return func(t require.TestingT) T {
		if h, ok := t.(interface{ Helper() }); ok {
			h.Helper()
		}
		require.NoError(t, err)
		return value
	}
}

// errOf keeps only the error of a call's results.
func errOf[T any](_ T, err error) error { return err }

func requireLost(held context.Context, t *testing.T) {
	t.Helper()
	harness.Await(t, "the held ctx ends", held.Done())
	require.ErrorIs(t, context.Cause(held), rcoord.ErrLost)
}

func requireInvalid(t *testing.T, err error, mentions ...string) {
	t.Helper()
	require.ErrorIs(t, err, rcoord.ErrInvalid)
	for _, text := range mentions {
		require.ErrorContains(t, err, text)
	}
}

// requireBusy checks that err says "someone else has it", and nothing else.
func requireBusy(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, rcoord.ErrNotAcquired)
	require.NotErrorIs(t, err, rcoord.ErrUnavailable)
	require.ErrorAs(t, err, new(*rcoord.AcquireError))
}

// requireNone fails the test if err matches any of unwanted.
func requireNone(t *testing.T, err error, unwanted ...error) {
	t.Helper()
	for _, sentinel := range unwanted {
		require.NotErrorIs(t, err, sentinel)
	}
}

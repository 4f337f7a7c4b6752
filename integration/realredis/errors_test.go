package realredis_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rwatch"
)

type doer = func(context.Context, func(context.Context) error) error

// requireRan fails the test unless do passes on its function's errors, and not as its own failure to acquire.
func (f *fixture) requireRan(do doer) {
	f.t.Helper()
	inner := f.on(primitives.Lock, "inner")
	reopen := inner.shut(f.client())
	defer reopen()
	busy := inner.gate(f.client()).TryDo(f.ctx, nothing)
	require.ErrorAs(f.t, busy, new(*rcoord.AcquireError))

	own := &fs.PathError{Op: "open", Path: "report", Err: errWork}
	for _, failure := range []error{busy, fmt.Errorf("step 2: %w", busy), errors.Join(own, busy)} {
		err := do(f.ctx, func(context.Context) error { return failure })
		require.NotErrorAs(f.t, err, new(*rcoord.AcquireError), "the function ran")
		require.ErrorIs(f.t, err, failure)
		require.ErrorIs(f.t, err, busy)
		require.ErrorIs(f.t, err, rcoord.ErrNotAcquired)
		require.ErrorContains(f.t, err, failure.Error())
		require.Equal(f.t, errors.Is(failure, own), errors.As(err, new(*fs.PathError)), "the function's own types still match")
	}
}

func TestInnerAcquireErrorDoesNotPassForTheOuterOne(t *testing.T) {
	t.Parallel()
	each(t, leased, func(_ *testing.T, f *fixture) {
		g := f.gate(f.client())
		f.requireRan(g.Do)
		f.requireRan(g.TryDo)
	})
	t.Run("leader", func(t *testing.T) {
		f := newFixture(t).on(primitives.Fair, "x")
		f.requireRan(rleader.New(f.client(), f.name).Run)
	})
}

func TestAcquireErrorTellsARefusalFromAFailedRelease(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		a, link := f.proxied()
		reopen := f.shut(f.client())
		err := f.gate(a).TryDo(f.ctx, func(context.Context) error { return errWork })
		require.ErrorAs(t, err, new(*rcoord.AcquireError))
		require.NotErrorIs(t, err, errWork)
		reopen()

		err = f.gate(a).Do(f.ctx, func(context.Context) error {
			link.Cut()
			return nil
		})
		require.ErrorIs(t, err, rcoord.ErrUnavailable)
		require.NotErrorAs(t, err, new(*rcoord.AcquireError))
	})
}

func (f *fixture) transact(ctx context.Context, c *rcoord.Client) <-chan error {
	return harness.Go(func() error {
		_, err := rwatch.Do(ctx, c, []string{f.name}, func(context.Context, *rwatch.Tx) error { return nil })
		return err
	})
}

func (f *fixture) trySubscribe(ctx context.Context, c *rcoord.Client) <-chan error {
	return harness.Go(func() error {
		_, err := pubsub.New(c, f.name).Subscribe(ctx)
		return err
	})
}

func TestTryOnAHeldNameIsBusy(t *testing.T) {
	t.Parallel()
	each(t, leased, func(t *testing.T, f *fixture) {
		reopen := f.shut(f.client())
		g := f.gate(f.client())
		h, err := g.TryLock(f.ctx)
		requireOnly(t, err, rcoord.ErrNotAcquired)
		failure, ok := errors.AsType[*rcoord.AcquireError](err)
		require.True(t, ok)
		require.Equal(t, f.name, failure.Name)
		if f.p.Is(primitives.Handle) {
			require.Same(t, f.ctx, h.Ctx, "the caller's ctx")
			require.True(t, isClosed(h.Done()))
			requireOnly(t, h.Unlock(f.ctx), rcoord.ErrNotHeld)
		}

		err = g.TryDo(f.ctx, func(context.Context) error { return errWork })
		requireOnly(t, err, rcoord.ErrNotAcquired)
		require.NotErrorIs(t, err, errWork)
		require.Zero(t, f.tickets())
		reopen()
		require.NoError(t, g.TryDo(f.ctx, nothing))
	})
}

func TestStoppedServerIsUnavailable(t *testing.T) {
	t.Parallel()
	f := fixtureOn(t, harness.Private(t, harness.Spec{}))
	a := f.client()
	for _, node := range f.Nodes() {
		node.Kill()
	}
	calls := map[string]<-chan error{"transaction": f.transact(f.ctx, a), "subscribe": f.trySubscribe(f.ctx, a)}
	for _, p := range callable {
		calls[p.Name] = f.on(p, p.Name).pass(f.ctx, a)
	}
	for _, p := range leased {
		calls["try "+p.Name] = harness.Go(func() error { return p.Open(a, f.name).TryDo(f.ctx, nothing) })
	}
	for name, pending := range calls {
		err := harness.AwaitWithin(t, harness.Promptly+slack, name, pending)
		require.ErrorIs(t, err, rcoord.ErrUnavailable, name)
		require.NotErrorIs(t, err, rcoord.ErrNotAcquired, name)
	}
}

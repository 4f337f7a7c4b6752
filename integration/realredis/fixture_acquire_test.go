package realredis_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
)

func (f *fixture) gate(c *rcoord.Client, opts ...option) gate { return f.p.Open(c, f.name, opts...) }

func (f *fixture) rival(c *rcoord.Client, opts ...option) gate {
	return f.p.Rival().Open(c, f.name, opts...)
}

// attempt is the result of a Lock.
type attempt struct {
	hold
	err error
	at  time.Time
}

func start(ctx context.Context, g gate) <-chan attempt {
	return harness.Go(func() attempt {
		h, err := g.Lock(ctx)
		return attempt{h, err, time.Now()}
	})
}

// in returns an attempt that succeeds promptly.
func (f *fixture) in(pending <-chan attempt) attempt {
	f.t.Helper()
	return f.inWithin(harness.Promptly, pending)
}

func (f *fixture) inWithin(limit time.Duration, pending <-chan attempt) attempt {
	f.t.Helper()
	got := harness.AwaitWithin(f.t, limit, "the waiter is in", pending)
	require.NoError(f.t, got.err)
	return got
}

func (f *fixture) lock(g gate) hold {
	f.t.Helper()
	return f.in(start(f.ctx, g)).hold
}

// queue starts a Lock, and returns once Redis has told it to wait.
func (f *fixture) queue(g gate) <-chan attempt {
	f.t.Helper()
	before := f.tickets()
	pending := start(f.ctx, g)
	f.awaitWaiters(before + 1)
	return pending
}

func (f *fixture) unlock(h hold) {
	f.t.Helper()
	require.NoError(f.t, h.Unlock(f.ctx))
}

func (f *fixture) shut(c *rcoord.Client) (reopen func()) {
	f.t.Helper()
	open, err := f.p.Shut(f.ctx, c, f.name)
	require.NoError(f.t, err)
	return func() {
		f.t.Helper()
		require.NoError(f.t, open(f.ctx))
	}
}

// pass starts a call that ends once it has been let in.
func (f *fixture) pass(ctx context.Context, c *rcoord.Client, opts ...option) <-chan error {
	return harness.Go(func() error { return f.gate(c, opts...).Do(ctx, nothing) })
}

// passed fails the test unless a call succeeds promptly.
func (f *fixture) passed(pending <-chan error) {
	f.t.Helper()
	require.NoError(f.t, harness.Await(f.t, "the waiter is let in", pending))
}

// warm has the server cache the scripts, so that one which the proxy holds back runs when it is let go.
func (f *fixture) warm(c *rcoord.Client) {
	f.t.Helper()
	f.shut(c)()
	f.passed(f.pass(f.ctx, c))
}

// refusal keeps only the error of an acquisition.
func refusal[H any](_ context.Context, _ H, err error) error { return err }

// acquirer is Lock or one of its kin. H is *rlock.Hold or *rsemaphore.Permit.
type acquirer[H any] = func(context.Context) (context.Context, H, error)

type grant[H any] struct {
	ctx  context.Context
	hold H
	err  error
}

func take[H any](ctx context.Context, t *testing.T, acquire acquirer[H]) (context.Context, H) {
	t.Helper()
	held, h, err := acquire(ctx)
	require.NoError(t, err)
	return held, h
}

// startGrant acquires in the background.
func startGrant[H any](ctx context.Context, acquire acquirer[H]) <-chan grant[H] {
	return harness.Go(func() grant[H] {
		held, h, err := acquire(ctx)
		return grant[H]{held, h, err}
	})
}

// enqueue is startGrant that returns once the call has its place in Redis's queue.
func enqueue[H any](ctx context.Context, f *fixture, name, family string, acquire acquirer[H]) <-chan grant[H] {
	f.t.Helper()
	ahead := f.ticketsOf(name, family)
	pending := startGrant(ctx, acquire)
	f.awaitTickets(name, family, ahead+1)
	return pending
}

func admitted[H any](t *testing.T, pending <-chan grant[H]) H {
	t.Helper()
	g := harness.Await(t, "the waiter is let in", pending)
	require.NoError(t, g.err)
	return g.hold
}

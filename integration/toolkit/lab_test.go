package toolkit_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/rlock"
)

const (
	// shortLease is renewed in time even on a machine that stalls for most of a second.
	shortLease = 1500 * time.Millisecond
	// moment is how long to look for something that must not happen.
	moment = 100 * time.Millisecond
	// maxCount is the largest count that the library takes.
	maxCount = 1<<53 - 1
)

var errOwn = errors.New("the caller's own error")

// lab is an Env, with a ctx that keeps a test from hanging.
type lab struct {
	*harness.Env
	t   *testing.T
	ctx context.Context
}

func newLab(t *testing.T) *lab {
	t.Helper()
	return labOn(t, harness.New(t))
}

func labOn(t *testing.T, env *harness.Env) *lab {
	ctx, cancel := context.WithTimeout(t.Context(), 2*harness.Patience)
	t.Cleanup(cancel)
	return &lab{Env: env, t: t, ctx: ctx}
}

// tickets returns the length of a name's queue. family is lock, semaphore, counter, latch or once.
func (l *lab) tickets(name, family string) int {
	l.t.Helper()
	return int(l.Int("ZCARD", keys.Stem(name)+family+"-queue"))
}

func (l *lab) awaitTickets(name, family string, n int) {
	l.t.Helper()
	harness.Eventually(l.t, "the queue has the expected length", func() bool { return l.tickets(name, family) == n })
}

func (l *lab) exists(key string) bool {
	l.t.Helper()
	return l.Int("EXISTS", key) == 1
}

func (l *lab) awaitGone(key string) {
	l.t.Helper()
	harness.Within(l.t, harness.Promptly, key+" is gone", func() bool { return !l.exists(key) })
}

func (l *lab) text(command string, args ...string) string {
	l.t.Helper()
	return must(l.Do(command, args...).ToString())(l.t)
}

func (l *lab) ttl(key string) time.Duration {
	l.t.Helper()
	return time.Duration(l.Int("PTTL", key)) * time.Millisecond
}

// requireTTL checks that key was given a TTL of want, a short while ago.
func (l *lab) requireTTL(key string, want time.Duration) {
	l.t.Helper()
	ttl := l.ttl(key)
	require.Greater(l.t, ttl, max(0, want-harness.Promptly), "the TTL of %s", key)
	require.LessOrEqual(l.t, ttl, want+moment, "the TTL of %s", key)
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

// start acquires in the background.
func start[H any](ctx context.Context, acquire acquirer[H]) <-chan grant[H] {
	return harness.Go(func() grant[H] {
		held, h, err := acquire(ctx)
		return grant[H]{held, h, err}
	})
}

// enqueue is start that returns once the call has its place in Redis's queue.
func enqueue[H any](ctx context.Context, l *lab, name, family string, acquire acquirer[H]) <-chan grant[H] {
	l.t.Helper()
	ahead := l.tickets(name, family)
	pending := start(ctx, acquire)
	l.awaitTickets(name, family, ahead+1)
	return pending
}

func admitted[H any](t *testing.T, pending <-chan grant[H]) H {
	t.Helper()
	g := harness.Await(t, "the waiter is let in", pending)
	require.NoError(t, g.err)
	return g.hold
}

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

func nothing(context.Context) error { return nil }

// command builds a command with one key.
func command(b rueidis.Builder, name, key string, args ...string) rueidis.Completed {
	return b.Arbitrary(name).Keys(key).Args(args...).Build()
}

type newMutex = func(*rcoord.Client, string, ...rlock.Option) *rlock.Mutex

func newStamped(c *rcoord.Client, name string, opts ...rlock.Option) *rlock.Mutex {
	return rlock.NewSetNX(c, name, append(opts, rlock.WithTimestampValue())...)
}

// forEachMutex runs a parallel subtest for each way of making a Mutex.
func forEachMutex(t *testing.T, test func(t *testing.T, l *lab, mutex newMutex)) {
	for kind, mutex := range map[string]newMutex{"default": rlock.New, "fair": rlock.NewFair, "setnx": rlock.NewSetNX, "stamped": newStamped} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, newLab(t), mutex)
		})
	}
}

// holdUntilKilled is the body of a worker that acquires something and then waits.
func holdUntilKilled(child *harness.Child, acquire func(context.Context, *rcoord.Client) error) error {
	c, err := child.Client(rcoord.WithWatchdogTTL(shortLease))
	if err != nil {
		return err
	}
	if err := acquire(context.Background(), c); err != nil {
		return err
	}
	child.Say("held")
	child.Hear()
	return nil
}

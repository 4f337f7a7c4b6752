package topology_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
	"github.com/rcoord/rcoord/rwatch"
)

// release ends what a primitive's block began.
type release = func(context.Context) error

// primitive is something that one client can make another wait for.
type primitive struct {
	name   string
	leased bool
	// block makes wait wait, until its result is called. It does not wait itself.
	block func(ctx context.Context, c *rcoord.Client, name string) (release, error)
	// wait gives up what it gets.
	wait func(ctx context.Context, c *rcoord.Client, name string) error
}

type locker interface {
	TryLock(context.Context) (context.Context, *rlock.Hold, error)
	Do(context.Context, func(context.Context) error) error
}

func lockPrimitive[L locker](name string, open func(*rcoord.Client, string, ...rlock.Option) L) primitive {
	return primitive{
		name: name, leased: true,
		block: func(ctx context.Context, c *rcoord.Client, name string) (release, error) {
			_, hold, err := open(c, name).TryLock(ctx)
			return hold.Unlock, err
		},
		wait: func(ctx context.Context, c *rcoord.Client, name string) error { return open(c, name).Do(ctx, nothing) },
	}
}

func (p primitive) waitingAs(wait func(context.Context, *rcoord.Client, string) error) primitive {
	p.wait = wait
	return p
}

var primitives = []primitive{
	lockPrimitive("mutex", rlock.New),
	lockPrimitive("fair", rlock.NewFair),
	lockPrimitive("setnx", rlock.NewSetNX),
	lockPrimitive("writer", rlock.NewRW),
	lockPrimitive("reader", rlock.NewRW).waitingAs(func(ctx context.Context, c *rcoord.Client, name string) error {
		return rlock.NewRW(c, name).RDo(ctx, nothing)
	}),
	lockPrimitive("multi", func(c *rcoord.Client, name string, _ ...rlock.Option) *rlock.Multi {
		return rlock.All(rlock.New(c, name+"1"), rlock.New(c, name+"2"))
	}),
	lockPrimitive("leader", rlock.New).waitingAs(func(ctx context.Context, c *rcoord.Client, name string) error {
		return rleader.New(c, name).Run(ctx, nothing)
	}),
	{
		name: "semaphore", leased: true,
		block: func(ctx context.Context, c *rcoord.Client, name string) (release, error) {
			_, permit, err := rsemaphore.New(c, name, 2).TryAcquire(ctx, 2)
			return permit.Release, err
		},
		wait: func(ctx context.Context, c *rcoord.Client, name string) error {
			return rsemaphore.New(c, name, 2).Do(ctx, 1, nothing)
		},
	},
	{
		name: "counter",
		block: func(ctx context.Context, c *rcoord.Client, name string) (release, error) {
			counter := rsemaphore.NewCounter(c, name)
			_, err := counter.TrySet(ctx, 1)
			return func(ctx context.Context) error { return counter.Release(ctx, 1) }, errors.Join(err, counter.TryAcquire(ctx, 1))
		},
		wait: func(ctx context.Context, c *rcoord.Client, name string) error {
			return rsemaphore.NewCounter(c, name).Acquire(ctx, 1)
		},
	},
	{
		name: "latch",
		block: func(ctx context.Context, c *rcoord.Client, name string) (release, error) {
			latch := rcountdown.New(c, name)
			_, err := latch.TrySetCount(ctx, 1)
			return latch.CountDown, err
		},
		wait: func(ctx context.Context, c *rcoord.Client, name string) error {
			return rcountdown.New(c, name).Wait(ctx)
		},
	},
}

// parked is a call that waits for a primitive.
type parked struct {
	primitive
	key     string
	release release
	done    <-chan error
}

// parkAll has waiter wait behind holder at every primitive, under names that start with stem.
func parkAll(t *testing.T, env *harness.Env, holder, waiter *rcoord.Client, stem string) []parked {
	t.Helper()
	env.AllowKeys("counter")
	var all []parked
	for _, p := range primitives {
		key := stem + p.name
		release, err := p.block(t.Context(), holder, key)
		require.NoError(t, err, p.name)
		all = append(all, parked{p, key, release, harness.Go(func() error { return p.wait(t.Context(), waiter, key) })})
	}
	harness.Never(t, 200*time.Millisecond, "a waiter returns before the release", all[len(all)-1].done)
	for _, p := range all {
		require.Empty(t, p.done, "%s returned before the release", p.name)
	}
	return all
}

// releaseAll releases side by side, and returns once every waiter has had its turn.
func releaseAll(t *testing.T, all []parked) {
	t.Helper()
	released := make([]<-chan error, len(all))
	for i, p := range all {
		require.Empty(t, p.done, "%s returned before the release", p.name)
		released[i] = harness.Go(func() error { return p.release(t.Context()) })
	}
	for i, p := range all {
		require.NoError(t, harness.Await(t, "release of "+p.name, released[i]), p.name)
		require.NoError(t, harness.Await(t, p.name+" is in", p.done), p.name)
	}
}

func increment(ctx context.Context, c *rcoord.Client, key string) error {
	_, err := rwatch.Do(ctx, c, []string{key}, func(ctx context.Context, tx *rwatch.Tx) error {
		tx.Read(ctx, tx.B().Get().Key(key).Build())
		tx.Queue(tx.B().Incr().Key(key).Build())
		return nil
	})
	return err
}

// useEverything makes every kind of request that the library has, from two clients whose key
// prefix is the Env's.
func useEverything(t *testing.T, env *harness.Env, a, b *rcoord.Client) {
	t.Helper()
	releaseAll(t, parkAll(t, env, a, b, ""))
	for _, name := range []string{"plain", "{tagged}"} {
		useLock(t, env, a, b, name)
	}
	useRest(t, env, a)

	useTopic(t, pubsub.New(a, "news"))
	if env.ShardedPubSub() {
		useTopic(t, pubsub.NewSharded(a, "shard"))
	}
}

func useTopic(t *testing.T, topic *pubsub.Topic) {
	t.Helper()
	sub, err := topic.Subscribe(t.Context())
	require.NoError(t, err)
	_, err = topic.Publish(t.Context(), "hello")
	require.NoError(t, err)
	message, err := next(t, sub)
	require.NoError(t, err)
	require.Equal(t, "hello", message.Payload)
	require.NoError(t, sub.Close())
}

func useLock(t *testing.T, env *harness.Env, a, b *rcoord.Client, name string) {
	t.Helper()
	ctx, mu := t.Context(), rlock.New(a, name, rlock.WithFixedTTL(time.Minute))
	held, hold := lock(t, mu)
	_, err := mu.Fence(held)
	require.NoError(t, err)
	_, err = mu.Exec(held, a.Redis().B().Exists().Key(env.Name(name)).Build())
	require.NoError(t, err)
	require.NoError(t, hold.Extend(ctx, time.Hour))
	status, err := mu.Status(ctx)
	require.NoError(t, err)
	require.Greater(t, status.TTL, time.Minute)
	locked, err := mu.CachedLocked(ctx)
	require.NoError(t, err)
	require.True(t, locked)

	token, err := hold.Transfer(ctx, time.Minute)
	require.NoError(t, err)
	_, hold, err = rlock.New(b, name).Resume(ctx, token)
	require.NoError(t, err)
	forced, err := mu.ForceUnlock(ctx)
	require.NoError(t, err)
	require.True(t, forced)
	require.ErrorIs(t, hold.Unlock(ctx), rcoord.ErrLost)
}

func useRest(t *testing.T, env *harness.Env, c *rcoord.Client) {
	t.Helper()
	ctx := t.Context()
	env.AllowKeys("limited")
	sem := rsemaphore.New(c, "limited", 1)
	require.NoError(t, sem.SetLimit(ctx, 3))
	available, err := sem.CachedAvailable(ctx)
	require.NoError(t, err)
	require.EqualValues(t, 3, available)

	latch := rcountdown.New(c, "aborted", rcountdown.WithTTL(time.Minute))
	_, err = latch.TrySetCount(ctx, 2)
	require.NoError(t, err)
	require.NoError(t, latch.Done(ctx, "first"))
	require.NoError(t, latch.Abort(ctx, "enough"))
	require.ErrorIs(t, latch.Wait(ctx), rcountdown.ErrAborted)

	total := env.Lasting("total")
	require.NoError(t, increment(ctx, c, total))
	require.EqualValues(t, 1, env.Int("GET", total))
}

func next(t *testing.T, sub *pubsub.Subscription) (pubsub.Message, error) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Promptly)
	defer cancel()
	return sub.Next(ctx)
}

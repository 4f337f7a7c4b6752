package scripts_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/ronce"
	"github.com/rcoord/rcoord/rrate"
	"github.com/rcoord/rcoord/rsemaphore"
)

// primitive is a row of the table of things that can be given one name.
type primitive struct {
	name string
	// Two of one family wait for each other, unless both share. Any other two clash.
	family         string
	shares, leased bool
	// take waits for the name until ctx ends, and keeps it.
	take func(ctx context.Context, c *rcoord.Client, name string) error
}

// stampLike is a number that could be a timestamp lock which lapsed long ago.
const stampLike = 1_000_000_000_000

func errOf[A, B any](_ A, _ B, err error) error { return err }

func mutex(name string, open func(*rcoord.Client, string, ...rlock.Option) *rlock.Mutex, opts ...rlock.Option) primitive {
	return primitive{name: name, family: "lock", leased: true, take: func(ctx context.Context, c *rcoord.Client, name string) error {
		return errOf(open(c, name, opts...).Lock(ctx))
	}}
}

var primitives = []primitive{
	mutex("default", rlock.New),
	mutex("fair", rlock.NewFair),
	mutex("setnx", rlock.NewSetNX),
	mutex("timestamp", rlock.NewSetNX, rlock.WithTimestampValue()),
	{name: "writer", family: "lock", leased: true, take: func(ctx context.Context, c *rcoord.Client, name string) error {
		return errOf(rlock.NewRW(c, name).Lock(ctx))
	}},
	{name: "reader", family: "lock", shares: true, leased: true, take: func(ctx context.Context, c *rcoord.Client, name string) error {
		return errOf(rlock.NewRW(c, name).RLock(ctx))
	}},
	{name: "leader", family: "lock", leased: true, take: lead},
	{name: "semaphore", family: "semaphore", shares: true, leased: true, take: func(ctx context.Context, c *rcoord.Client, name string) error {
		return errOf(rsemaphore.New(c, name, 2).Acquire(ctx, 1))
	}},
	{name: "counter", family: "counter", shares: true, take: func(ctx context.Context, c *rcoord.Client, name string) error {
		counter := rsemaphore.NewCounter(c, name)
		if err := counter.Add(ctx, stampLike+1); err != nil {
			return err
		}
		return counter.Acquire(ctx, 1)
	}},
	{name: "latch", family: "latch", shares: true, take: func(ctx context.Context, c *rcoord.Client, name string) error {
		_, err := rcountdown.New(c, name).TrySetCount(ctx, stampLike)
		return err
	}},
	{name: "once", family: "once", shares: true, take: func(ctx context.Context, c *rcoord.Client, name string) error {
		_, err := ronce.New[int](c, "", time.Hour).Do(ctx, name, func(context.Context) (int, error) { return stampLike, nil })
		return err
	}},
	limiter("rate", rrate.New),
	limiter("window", rrate.NewWindow),
}

func limiter(name string, open func(*rcoord.Client, string, int64, time.Duration, ...rrate.Option) *rrate.Limiter) primitive {
	return primitive{name: name, family: name + " limiter", shares: true, take: func(ctx context.Context, c *rcoord.Client, name string) error {
		return open(c, name, 2, time.Hour).Wait(ctx, 1)
	}}
}

// lead leads until ctx ends.
func lead(ctx context.Context, c *rcoord.Client, name string) error {
	outcome := make(chan error, 2)
	go func() {
		outcome <- rleader.New(c, name).Run(ctx, func(context.Context) error {
			outcome <- nil
			<-ctx.Done()
			return nil
		})
	}()
	return <-outcome
}

func eachPrimitive(t *testing.T, fn func(t *testing.T, env *harness.Env, first primitive)) {
	t.Parallel()
	for _, first := range primitives {
		t.Run(first.name, func(t *testing.T) {
			t.Parallel()
			fn(t, harness.New(t), first)
		})
	}
}

func dump(env *harness.Env, name string) string { return env.Do("DUMP", name).String() }

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	t.Cleanup(cancel)
	return ctx
}

func requireClash(t *testing.T, err error, name string) {
	t.Helper()
	require.ErrorIs(t, err, rcoord.ErrInvalid, name)
	require.ErrorContains(t, err, "name clash", name)
}

func TestEveryPairOnALiveName(t *testing.T) {
	eachPrimitive(t, func(t *testing.T, env *harness.Env, first primitive) {
		a, b := env.Client(rcoord.WithWatchdogTTL(time.Hour)), env.Client()
		for _, second := range primitives {
			name := env.Lasting(second.name)
			require.NoError(t, first.take(t.Context(), a, name))
			before := dump(env, name)
			switch {
			case first.family != second.family:
				requireClash(t, second.take(patiently(t), b, name), name)
			case first.shares && second.shares:
				require.NoError(t, second.take(patiently(t), b, name), name)
				continue
			default:
				ctx, giveUp := context.WithCancel(t.Context())
				waiting := harness.Go(func() error { return second.take(ctx, b, name) })
				harness.Eventually(t, name+" has been told to wait", func() bool { return refused(env, name) })
				giveUp()
				require.ErrorIs(t, harness.Await(t, name+" gives up", waiting), context.Canceled, name)
			}
			require.Equal(t, before, dump(env, name), name)
		}

		name := env.Lasting("force")
		require.NoError(t, first.take(t.Context(), a, name))
		before := dump(env, name)
		held, err := rlock.New(b, name).ForceUnlock(t.Context())
		if first.family == "lock" {
			require.NoError(t, err)
			require.True(t, held)
			require.Zero(t, env.Int("EXISTS", name))
		} else {
			requireClash(t, err, name)
			require.Equal(t, before, dump(env, name))
		}
	})
}

// refused reports whether a lock has a ticket in its queue, or the mark of one without a queue.
func refused(env *harness.Env, name string) bool {
	return slices.ContainsFunc(env.Keys(), func(key string) bool {
		return strings.HasPrefix(key, name+":") && (strings.HasSuffix(key, "-queue") || strings.HasSuffix(key, "-marks"))
	})
}

func TestEveryPairOnANameWhoseHolderDied(t *testing.T) {
	eachPrimitive(t, func(t *testing.T, env *harness.Env, first primitive) {
		a, b := env.Client(rcoord.WithWatchdogTTL(time.Second)), env.Client()
		for _, second := range primitives {
			require.NoError(t, first.take(t.Context(), a, env.Lasting(second.name)))
		}
		require.NoError(t, a.Close()) // This frees nothing.
		for _, second := range primitives {
			name := env.Name(second.name)
			before, err := dump(env, name), second.take(patiently(t), b, name)
			switch {
			case first.family == second.family:
			case !first.leased:
				requireClash(t, err, name)
				require.Equal(t, before, dump(env, name), name)
				continue
			case errors.Is(err, rcoord.ErrInvalid):
				harness.Eventually(t, name+" has expired", func() bool { return env.Int("EXISTS", name) == 0 })
				err = second.take(patiently(t), b, name)
			}
			require.NoError(t, err, name)
		}
	})
}

// The siblings outlive the key, and must not be taken to describe what comes next.
func TestEveryPairOnANameThatWasDeleted(t *testing.T) {
	eachPrimitive(t, func(t *testing.T, env *harness.Env, first primitive) {
		a, b := env.Client(rcoord.WithWatchdogTTL(time.Hour)), env.Client()
		for _, second := range primitives {
			require.NoError(t, first.take(t.Context(), a, env.Lasting(second.name)))
		}
		require.NoError(t, a.Close())
		for _, second := range primitives {
			name := env.Name(second.name)
			env.Do("DEL", name)
			require.NoError(t, second.take(patiently(t), b, name), name)
			lock := rlock.New(b, name)
			status, err := lock.Status(t.Context())
			held, forceErr := lock.ForceUnlock(t.Context())
			if second.family == "lock" {
				require.NoError(t, errors.Join(err, forceErr), name)
				require.True(t, status.Locked && !status.Foreign && held, name)
			} else {
				require.ErrorContains(t, err, "holds a "+second.family, name)
				requireClash(t, forceErr, name)
			}
		}
	})
}

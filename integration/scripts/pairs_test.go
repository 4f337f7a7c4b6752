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
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/rlock"
)

func eachPrimitive(t *testing.T, fn func(t *testing.T, env *harness.Env, first *primitives.Primitive)) {
	t.Parallel()
	for _, first := range primitives.Every {
		t.Run(first.Name, func(t *testing.T) {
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
	eachPrimitive(t, func(t *testing.T, env *harness.Env, first *primitives.Primitive) {
		a, b := env.Client(rcoord.WithWatchdogTTL(time.Hour)), env.Client()
		for _, second := range primitives.Every {
			name := env.Lasting(second.Name)
			require.NoError(t, first.Occupy(t.Context(), a, name))
			before := dump(env, name)
			switch {
			case first.Family != second.Family:
				requireClash(t, second.Occupy(patiently(t), b, name), name)
			case first.Is(primitives.OccupiedByMany) && second.Is(primitives.OccupiedByMany):
				require.NoError(t, second.Occupy(patiently(t), b, name), name)
				continue
			default:
				ctx, giveUp := context.WithCancel(t.Context())
				waiting := harness.Go(func() error { return second.Occupy(ctx, b, name) })
				harness.Eventually(t, name+" has been told to wait", func() bool { return refused(env, name) })
				giveUp()
				require.ErrorIs(t, harness.Await(t, name+" gives up", waiting), context.Canceled, name)
			}
			require.Equal(t, before, dump(env, name), name)
		}

		name := env.Lasting("force")
		require.NoError(t, first.Occupy(t.Context(), a, name))
		before := dump(env, name)
		held, err := rlock.New(b, name).ForceUnlock(t.Context())
		if first.Family == "lock" {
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
	eachPrimitive(t, func(t *testing.T, env *harness.Env, first *primitives.Primitive) {
		a, b := env.Client(rcoord.WithWatchdogTTL(time.Second)), env.Client()
		for _, second := range primitives.Every {
			require.NoError(t, first.Occupy(t.Context(), a, env.Lasting(second.Name)))
		}
		require.NoError(t, a.Close()) // This frees nothing.
		for _, second := range primitives.Every {
			name := env.Name(second.Name)
			before, err := dump(env, name), second.Occupy(patiently(t), b, name)
			switch {
			case first.Family == second.Family:
			case !first.Is(primitives.Leased), first.Is(primitives.Detached): // A run has left its result.
				requireClash(t, err, name)
				require.Equal(t, before, dump(env, name), name)
				continue
			case errors.Is(err, rcoord.ErrInvalid):
				harness.Eventually(t, name+" has expired", func() bool { return env.Int("EXISTS", name) == 0 })
				err = second.Occupy(patiently(t), b, name)
			}
			require.NoError(t, err, name)
		}
	})
}

// The siblings outlive the key, and must not be taken to describe what comes next.
func TestEveryPairOnANameThatWasDeleted(t *testing.T) {
	eachPrimitive(t, func(t *testing.T, env *harness.Env, first *primitives.Primitive) {
		a, b := env.Client(rcoord.WithWatchdogTTL(time.Hour)), env.Client()
		for _, second := range primitives.Every {
			require.NoError(t, first.Occupy(t.Context(), a, env.Lasting(second.Name)))
		}
		require.NoError(t, a.Close())
		for _, second := range primitives.Every {
			name := env.Name(second.Name)
			for _, key := range first.Members(name) {
				env.Do("DEL", key)
			}
			require.NoError(t, second.Occupy(patiently(t), b, name), name)
			lock := rlock.New(b, name)
			status, err := lock.Status(t.Context())
			held, forceErr := lock.ForceUnlock(t.Context())
			if second.Family == "lock" {
				require.NoError(t, errors.Join(err, forceErr), name)
				require.True(t, status.Locked && !status.Foreign && held, name)
			} else {
				require.ErrorContains(t, err, "holds a "+second.Family, name)
				requireClash(t, forceErr, name)
			}
		}
	})
}

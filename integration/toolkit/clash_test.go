package toolkit_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

// uses has, for each kind of primitive, a call that takes an unused name and keeps it.
var uses = map[string]func(ctx context.Context, c *rcoord.Client, name string) error{
	"lock": func(ctx context.Context, c *rcoord.Client, name string) error {
		return refusal(rlock.New(c, name).TryLock(ctx))
	},
	"setnx": func(ctx context.Context, c *rcoord.Client, name string) error {
		return refusal(rlock.NewSetNX(c, name).TryLock(ctx))
	},
	"stamped": func(ctx context.Context, c *rcoord.Client, name string) error {
		return refusal(newStamped(c, name).TryLock(ctx))
	},
	"read": func(ctx context.Context, c *rcoord.Client, name string) error {
		return refusal(rlock.NewRW(c, name).TryRLock(ctx))
	},
	"semaphore": func(ctx context.Context, c *rcoord.Client, name string) error {
		return refusal(rsemaphore.New(c, name, 3).TryAcquire(ctx, 1))
	},
	"counter": func(ctx context.Context, c *rcoord.Client, name string) error {
		return rsemaphore.NewCounter(c, name).Add(ctx, 3)
	},
	"latch": func(ctx context.Context, c *rcoord.Client, name string) error {
		return errOf(rcountdown.New(c, name).TrySetCount(ctx, 3))
	},
}

func TestTwoKindsOnOneNameExcludeEachOtherOrNameTheClash(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	a, b := l.Client(), l.Client()
	locks := []string{"lock", "setnx", "stamped", "read"}
	for first, occupy := range uses {
		for second, intrude := range uses {
			if first == second {
				continue
			}
			name := l.Lasting(first + "/" + second)
			require.NoError(t, occupy(l.ctx, a, name))
			before := l.text("DUMP", name)
			err := intrude(l.ctx, b, name)
			switch {
			case slices.Contains(locks, first) && slices.Contains(locks, second):
				requireBusy(t, err)
			case !errors.Is(err, rcoord.ErrNotAcquired):
				require.ErrorIs(t, err, rcoord.ErrInvalid, name)
				require.ErrorContains(t, err, "name clash", name)
			}
			require.Equal(t, before, l.text("DUMP", name), name)
		}
	}
}

func TestUsersOwnDataIsNeverOverwritten(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := l.Client()
	for form, write := range map[string][]string{"list": {"RPUSH", "x"}, "set": {"SADD", "x"}, "zset": {"ZADD", "1", "x"}, "hash": {"HSET", "name", "x"}} {
		name := l.Lasting(form)
		l.Do(write[0], append([]string{name}, write[1:]...)...)
		before := l.text("DUMP", name)
		for kind, use := range uses {
			// To a lock, any hash may be another program's lock.
			if err := use(l.ctx, c, name); form != "hash" || !errors.Is(err, rcoord.ErrNotAcquired) {
				require.ErrorIs(t, err, rcoord.ErrInvalid, "%s on a %s", kind, form)
				require.ErrorContains(t, err, "name clash: the key holds a "+form)
			}
		}
		requireInvalid(t, errOf(rlock.New(c, name).ForceUnlock(l.ctx)), "name clash")
		requireInvalid(t, errOf(rcountdown.New(c, name).Delete(l.ctx)), "name clash")
		requireInvalid(t, errOf(rsemaphore.NewCounter(c, name).Drain(l.ctx)), "name clash")
		requireInvalid(t, rsemaphore.New(c, name, 1).SetLimit(l.ctx, 2), "name clash")
		require.Equal(t, before, l.text("DUMP", name))
		require.EqualValues(t, -1, l.Int("PTTL", name))
	}
}

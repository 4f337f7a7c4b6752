package realredis_test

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
	f := newFixture(t)
	a, b := f.client(), f.client()
	locks := []string{"lock", "setnx", "stamped", "read"}
	for first, occupy := range uses {
		for second, intrude := range uses {
			if first == second {
				continue
			}
			name := f.Lasting(first + "/" + second)
			require.NoError(t, occupy(f.ctx, a, name))
			before := f.text("DUMP", name)
			err := intrude(f.ctx, b, name)
			switch {
			case slices.Contains(locks, first) && slices.Contains(locks, second):
				requireBusy(t, err)
			case !errors.Is(err, rcoord.ErrNotAcquired):
				require.ErrorIs(t, err, rcoord.ErrInvalid, name)
				require.ErrorContains(t, err, "name clash", name)
			}
			require.Equal(t, before, f.text("DUMP", name), name)
		}
	}
}

func TestUsersOwnDataIsNeverOverwritten(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c := f.client()
	for form, write := range map[string][]string{"list": {"RPUSH", "x"}, "set": {"SADD", "x"}, "zset": {"ZADD", "1", "x"}, "hash": {"HSET", "name", "x"}} {
		name := f.Lasting(form)
		f.Do(write[0], append([]string{name}, write[1:]...)...)
		before := f.text("DUMP", name)
		for kind, use := range uses {
			// To a lock, any hash may be another program's lock.
			if err := use(f.ctx, c, name); form != "hash" || !errors.Is(err, rcoord.ErrNotAcquired) {
				require.ErrorIs(t, err, rcoord.ErrInvalid, "%s on a %s", kind, form)
				require.ErrorContains(t, err, "name clash: the key holds a "+form)
			}
		}
		requireInvalid(t, errOf(rlock.New(c, name).ForceUnlock(f.ctx)), "name clash")
		requireInvalid(t, errOf(rcountdown.New(c, name).Delete(f.ctx)), "name clash")
		requireInvalid(t, errOf(rsemaphore.NewCounter(c, name).Drain(f.ctx)), "name clash")
		requireInvalid(t, rsemaphore.New(c, name, 1).SetLimit(f.ctx, 2), "name clash")
		require.Equal(t, before, f.text("DUMP", name))
		require.EqualValues(t, -1, f.Int("PTTL", name))
	}
}

func TestAwkwardNamesWorkAndDoNotCollide(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, f *fixture) {
		a, b := f.client(), f.client()
		requireOnly(t, f.p.pass(f.ctx, a, "", nothing), rcoord.ErrInvalid)

		x := f.name
		names := []string{x, "{" + x + "}", "{" + x + "}:b", x + "{}b", "{" + x, "}{" + x, "订单:" + x, x + " \r\n\x00\xff"}
		var fixtures []*fixture
		var reopens []func()
		var waits []<-chan error
		for _, name := range names {
			one := *f
			one.name = name
			reopens = append(reopens, one.shut(a))
			fixtures, waits = append(fixtures, &one), append(waits, one.pass(f.ctx, b))
			one.awaitWaiters(1)
		}
		for i, one := range fixtures {
			for _, later := range waits[i:] {
				require.Empty(t, later, "a waiter is in before %q is released", one.name)
			}
			reopens[i]()
			one.passed(waits[i])
		}
	})
}

package realredis_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
)

func TestKeyedExcludesByName(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name, other, count := f.Name("a"), f.Name("b"), f.Lasting("count")
	mine, yours := rlock.NewKeyed(f.client()), rlock.NewKeyed(f.client())
	ctx, cancel := context.WithCancel(f.ctx)
	require.NoError(t, mine.Lock(ctx, name))
	cancel()
	requireBusy(t, mine.TryLock(f.ctx, name))
	requireBusy(t, yours.TryLock(f.ctx, name))
	requireBusy(t, rlock.New(f.client(), name).TryDo(f.ctx, nothing))
	require.ErrorIs(t, yours.Unlock(f.ctx, name), rlock.ErrNotHeld)
	require.NoError(t, mine.TryLock(f.ctx, other))
	require.NoError(t, mine.Unlock(ctx, other))
	require.NoError(t, mine.Unlock(ctx, name))
	require.ErrorIs(t, mine.Unlock(f.ctx, name), rlock.ErrNotHeld)

	var group errgroup.Group
	rdb := f.Redis()
	for i := range 40 {
		k := []*rlock.Keyed{mine, yours}[i%2]
		group.Go(func() error {
			if err := k.Lock(f.ctx, name); err != nil {
				return err
			}
			text, _ := rdb.Do(f.ctx, command(rdb.B(), "GET", count)).ToString() // Nil at first.
			if err := rdb.Do(f.ctx, command(rdb.B(), "SET", count, text+"x")).Error(); err != nil {
				return err
			}
			return k.Unlock(f.ctx, name)
		})
	}
	require.NoError(t, group.Wait())
	require.Len(t, f.text("GET", count), 40)
	require.False(t, f.exists(name))
}

func TestKeyedUnlockAfterALossSparesTheSuccessor(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	// A fixed lease has no local turn, within which Unlock would not ask Redis, and so miss the DEL.
	name, k, elsewhere := f.Name("m"), rlock.NewKeyed(f.client(), rlock.WithFixedTTL(time.Minute)), rlock.NewKeyed(f.client())
	require.NoError(t, k.Lock(f.ctx, name))
	f.Do("DEL", name)
	requireBusy(t, k.TryLock(f.ctx, name))
	next := harness.Go(func() error { return k.Lock(f.ctx, name) })
	require.NoError(t, elsewhere.Lock(f.ctx, name), "a caller that has lost keeps no other process out")
	require.Empty(t, next)

	require.ErrorIs(t, k.Unlock(f.ctx, name), rlock.ErrLost)
	require.NoError(t, elsewhere.Unlock(f.ctx, name))
	require.NoError(t, harness.Await(t, "the next caller is in", next))
	requireBusy(t, elsewhere.TryLock(f.ctx, name))
	require.NoError(t, k.Unlock(f.ctx, name))
}

func TestKeyedRefusesBadArguments(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, name := f.client(), f.Name("m")
	var none context.Context
	requireInvalid(t, rlock.NewKeyed(nil).Lock(f.ctx, name), "client")
	requireInvalid(t, rlock.NewKeyed(c).Lock(none, name), "ctx")
	requireInvalid(t, rlock.NewKeyed(c).TryLock(f.ctx, ""), "name")
	requireInvalid(t, rlock.NewKeyed(c, rlock.WithFixedTTL(time.Millisecond)).Lock(f.ctx, name), "WithFixedTTL")
	requireInvalid(t, rlock.NewKeyed(c, rlock.WithLabel(strings.Repeat("x", 257))).Lock(f.ctx, name), "WithLabel")
	require.ErrorAs(t, rlock.NewKeyed(nil).Lock(f.ctx, name), new(*rcoord.AcquireError))
}

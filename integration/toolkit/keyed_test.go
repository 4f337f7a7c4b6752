package toolkit_test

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
	l := newLab(t)
	name, other, count := l.Name("a"), l.Name("b"), l.Lasting("count")
	mine, yours := rlock.NewKeyed(l.Client()), rlock.NewKeyed(l.Client())
	ctx, cancel := context.WithCancel(l.ctx)
	require.NoError(t, mine.Lock(ctx, name))
	cancel()
	requireBusy(t, mine.TryLock(l.ctx, name))
	requireBusy(t, yours.TryLock(l.ctx, name))
	requireBusy(t, rlock.New(l.Client(), name).TryDo(l.ctx, nothing))
	require.ErrorIs(t, yours.Unlock(l.ctx, name), rlock.ErrNotHeld)
	require.NoError(t, mine.TryLock(l.ctx, other))
	require.NoError(t, mine.Unlock(ctx, other))
	require.NoError(t, mine.Unlock(ctx, name))
	require.ErrorIs(t, mine.Unlock(l.ctx, name), rlock.ErrNotHeld)

	var group errgroup.Group
	rdb := l.Redis()
	for i := range 40 {
		k := []*rlock.Keyed{mine, yours}[i%2]
		group.Go(func() error {
			if err := k.Lock(l.ctx, name); err != nil {
				return err
			}
			text, _ := rdb.Do(l.ctx, command(rdb.B(), "GET", count)).ToString() // Nil at first.
			if err := rdb.Do(l.ctx, command(rdb.B(), "SET", count, text+"x")).Error(); err != nil {
				return err
			}
			return k.Unlock(l.ctx, name)
		})
	}
	require.NoError(t, group.Wait())
	require.Len(t, l.text("GET", count), 40)
	require.False(t, l.exists(name))
}

func TestKeyedUnlockAfterALossSparesTheSuccessor(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	// A fixed lease has no local turn, within which Unlock would not ask Redis, and so miss the DEL.
	name, k, elsewhere := l.Name("m"), rlock.NewKeyed(l.Client(), rlock.WithFixedTTL(time.Minute)), rlock.NewKeyed(l.Client())
	require.NoError(t, k.Lock(l.ctx, name))
	l.Do("DEL", name)
	requireBusy(t, k.TryLock(l.ctx, name))
	next := harness.Go(func() error { return k.Lock(l.ctx, name) })
	require.NoError(t, elsewhere.Lock(l.ctx, name), "a caller that has lost keeps no other process out")
	require.Empty(t, next)

	require.ErrorIs(t, k.Unlock(l.ctx, name), rlock.ErrLost)
	require.NoError(t, elsewhere.Unlock(l.ctx, name))
	require.NoError(t, harness.Await(t, "the next caller is in", next))
	requireBusy(t, elsewhere.TryLock(l.ctx, name))
	require.NoError(t, k.Unlock(l.ctx, name))
}

func TestKeyedRefusesBadArguments(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c, name := l.Client(), l.Name("m")
	var none context.Context
	requireInvalid(t, rlock.NewKeyed(nil).Lock(l.ctx, name), "client")
	requireInvalid(t, rlock.NewKeyed(c).Lock(none, name), "ctx")
	requireInvalid(t, rlock.NewKeyed(c).TryLock(l.ctx, ""), "name")
	requireInvalid(t, rlock.NewKeyed(c, rlock.WithFixedTTL(time.Millisecond)).Lock(l.ctx, name), "WithFixedTTL")
	requireInvalid(t, rlock.NewKeyed(c, rlock.WithLabel(strings.Repeat("x", 257))).Lock(l.ctx, name), "WithLabel")
	require.ErrorAs(t, rlock.NewKeyed(nil).Lock(l.ctx, name), new(*rcoord.AcquireError))
}

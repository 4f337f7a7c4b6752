package realredis_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
)

func TestDowngradeLetsReadersInAndKeepsWritersOut(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	observer, next := observed(t)
	name := f.Name("rw")
	mine, yours := rlock.NewRW(f.client(observer), name, rlock.WithLabel("rebuild")), rlock.NewRW(f.client(), name)
	writing, write := take(f.ctx, t, mine.Lock)
	next(rcoord.EventAcquire, name, nil)
	reader := enqueue(f.ctx, f, name, "lock", yours.RLock)
	writer := enqueue(f.ctx, f, name, "lock", yours.Lock)
	lateReader := enqueue(f.ctx, f, name, "lock", yours.RLock)

	reading, read := take(writing, t, write.Downgrade)
	next(rcoord.EventRelease, name, nil)
	next(rcoord.EventAcquire, name, nil)
	require.Error(t, writing.Err())
	require.ErrorIs(t, write.Unlock(f.ctx), rlock.ErrNotHeld)
	require.ErrorIs(t, refusal(write.Downgrade(f.ctx)), rlock.ErrNotHeld)
	require.NoError(t, admitted(t, reader).Unlock(f.ctx))
	status := must(yours.Status(f.ctx))(t)
	require.Equal(t, []any{1, 2, "rebuild"}, []any{status.Readers, status.Waiters, status.Label})

	require.NoError(t, reading.Err())
	require.NoError(t, mine.TryRDo(reading, nothing))
	requireInvalid(t, mine.TryDo(reading, nothing), "write inside a read")
	requireInvalid(t, errOf(mine.Fence(reading)), "read hold")
	harness.Await(t, "the read is wanted", read.Wanted())
	require.NoError(t, read.Unlock(f.ctx))
	require.NoError(t, admitted(t, writer).Unlock(f.ctx))
	require.NoError(t, admitted(t, lateReader).Unlock(f.ctx))
	require.Empty(t, f.Keys())
}

func TestDowngradedHoldCanBeLost(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("rw")
	rw := rlock.NewRW(f.client(), name, rlock.WithWatchdogTTL(short))
	writing, write := take(f.ctx, t, rw.Lock)
	reading, read := take(writing, t, write.Downgrade)
	f.Do("DEL", name)
	requireLost(reading, t)
	require.ErrorIs(t, read.Unlock(f.ctx), rlock.ErrLost)

	_, write = take(f.ctx, t, rw.Lock)
	f.Do("DEL", name)
	_, successor := take(f.ctx, t, rlock.NewRW(f.client(), name).Lock)
	require.ErrorIs(t, refusal(write.Downgrade(f.ctx)), rlock.ErrLost)
	require.NoError(t, successor.Unlock(f.ctx))
}

func TestRefusedDowngradeLeavesTheHoldAsItWas(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, name := f.client(), f.Name("rw")
	rw := rlock.NewRW(c, name)
	for why, acquire := range map[string]acquirer[*rlock.Hold]{
		"read hold":   rw.RLock,
		"NewSetNX":    rlock.NewSetNX(c, name).Lock,
		"several":     rlock.All(rlock.New(c, name)).Lock,
		"WithMinHold": rlock.NewRW(c, f.Name("least"), rlock.WithMinHold(time.Minute)).Lock,
	} {
		held, h := take(f.ctx, t, acquire)
		requireInvalid(t, refusal(h.Downgrade(held)), why)
		require.NoError(t, held.Err())
		require.NoError(t, h.Unlock(f.ctx))
	}

	held, h := take(f.ctx, t, rw.Lock)
	_, inner := take(held, t, rw.RLock)
	requireInvalid(t, refusal(h.Downgrade(held)), "re-entered")
	require.NoError(t, inner.Unlock(f.ctx))
	var none context.Context
	requireInvalid(t, refusal(h.Downgrade(none)), "ctx")
	ended, cancel := context.WithCancel(held)
	cancel()
	require.ErrorIs(t, refusal(h.Downgrade(ended)), context.Canceled)
	require.NoError(t, errOf(rw.Exec(held, command(c.Redis().B(), "EXISTS", name))))
	require.NoError(t, h.Unlock(f.ctx))
	require.ErrorIs(t, refusal((*rlock.Hold)(nil).Downgrade(f.ctx)), rlock.ErrNotHeld)
}

func TestDowngradeLeavesOthersFieldsAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("rw")
	_, h := take(f.ctx, t, rlock.NewRW(f.client(), name).Lock)
	f.Do("HSET", name, "balance", "100")
	require.ErrorContains(t, refusal(h.Downgrade(f.ctx)), "fields that others put there")
	harness.Eventually(t, "the write is released", func() bool { return f.Int("HLEN", name) == 1 })
	require.Equal(t, "100", f.text("HGET", name, "balance"))
}

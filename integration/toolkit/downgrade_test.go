package toolkit_test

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
	l := newLab(t)
	observer, next := observed(t)
	name := l.Name("rw")
	mine, yours := rlock.NewRW(l.Client(observer), name, rlock.WithLabel("rebuild")), rlock.NewRW(l.Client(), name)
	writing, write := take(l.ctx, t, mine.Lock)
	next(rcoord.EventAcquire, name, nil)
	reader := enqueue(l.ctx, l, name, "lock", yours.RLock)
	writer := enqueue(l.ctx, l, name, "lock", yours.Lock)
	lateReader := enqueue(l.ctx, l, name, "lock", yours.RLock)

	reading, read := take(writing, t, write.Downgrade)
	next(rcoord.EventRelease, name, nil)
	next(rcoord.EventAcquire, name, nil)
	require.Error(t, writing.Err())
	require.ErrorIs(t, write.Unlock(l.ctx), rlock.ErrNotHeld)
	require.ErrorIs(t, refusal(write.Downgrade(l.ctx)), rlock.ErrNotHeld)
	require.NoError(t, admitted(t, reader).Unlock(l.ctx))
	status := must(yours.Status(l.ctx))(t)
	require.Equal(t, []any{1, 2, "rebuild"}, []any{status.Readers, status.Waiters, status.Label})

	require.NoError(t, reading.Err())
	require.NoError(t, mine.TryRDo(reading, nothing))
	requireInvalid(t, mine.TryDo(reading, nothing), "write inside a read")
	requireInvalid(t, errOf(mine.Fence(reading)), "read hold")
	harness.Await(t, "the read is wanted", read.Wanted())
	require.NoError(t, read.Unlock(l.ctx))
	require.NoError(t, admitted(t, writer).Unlock(l.ctx))
	require.NoError(t, admitted(t, lateReader).Unlock(l.ctx))
	require.Empty(t, l.Keys())
}

func TestDowngradedHoldCanBeLost(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("rw")
	rw := rlock.NewRW(l.Client(), name, rlock.WithWatchdogTTL(shortLease))
	writing, write := take(l.ctx, t, rw.Lock)
	reading, read := take(writing, t, write.Downgrade)
	l.Do("DEL", name)
	requireLost(reading, t)
	require.ErrorIs(t, read.Unlock(l.ctx), rlock.ErrLost)

	_, write = take(l.ctx, t, rw.Lock)
	l.Do("DEL", name)
	_, successor := take(l.ctx, t, rlock.NewRW(l.Client(), name).Lock)
	require.ErrorIs(t, refusal(write.Downgrade(l.ctx)), rlock.ErrLost)
	require.NoError(t, successor.Unlock(l.ctx))
}

func TestRefusedDowngradeLeavesTheHoldAsItWas(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c, name := l.Client(), l.Name("rw")
	rw := rlock.NewRW(c, name)
	for why, acquire := range map[string]acquirer[*rlock.Hold]{
		"read hold":   rw.RLock,
		"NewSetNX":    rlock.NewSetNX(c, name).Lock,
		"several":     rlock.All(rlock.New(c, name)).Lock,
		"WithMinHold": rlock.NewRW(c, l.Name("least"), rlock.WithMinHold(time.Minute)).Lock,
	} {
		held, h := take(l.ctx, t, acquire)
		requireInvalid(t, refusal(h.Downgrade(held)), why)
		require.NoError(t, held.Err())
		require.NoError(t, h.Unlock(l.ctx))
	}

	held, h := take(l.ctx, t, rw.Lock)
	_, inner := take(held, t, rw.RLock)
	requireInvalid(t, refusal(h.Downgrade(held)), "re-entered")
	require.NoError(t, inner.Unlock(l.ctx))
	var none context.Context
	requireInvalid(t, refusal(h.Downgrade(none)), "ctx")
	ended, cancel := context.WithCancel(held)
	cancel()
	require.ErrorIs(t, refusal(h.Downgrade(ended)), context.Canceled)
	require.NoError(t, errOf(rw.Exec(held, command(c.Redis().B(), "EXISTS", name))))
	require.NoError(t, h.Unlock(l.ctx))
	require.ErrorIs(t, refusal((*rlock.Hold)(nil).Downgrade(l.ctx)), rlock.ErrNotHeld)
}

func TestDowngradeLeavesOthersFieldsAlone(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("rw")
	_, h := take(l.ctx, t, rlock.NewRW(l.Client(), name).Lock)
	l.Do("HSET", name, "balance", "100")
	require.ErrorContains(t, refusal(h.Downgrade(l.ctx)), "fields that others put there")
	harness.Eventually(t, "the write is released", func() bool { return l.Int("HLEN", name) == 1 })
	require.Equal(t, "100", l.text("HGET", name, "balance"))
}

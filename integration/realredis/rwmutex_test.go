package realredis_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rlock"
)

func TestRWReadersShareAndWritersExclude(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name, c := f.Name("rw"), f.client(rcoord.WithLabel("b"))
	a, b := rlock.NewRW(f.client(), name), rlock.NewRW(c, name, rlock.WithWatchdogTTL(time.Minute))
	_, first := take(f.ctx, t, a.RLock)
	_, second := take(f.ctx, t, b.TryRLock)
	requireBusy(t, a.TryDo(f.ctx, nothing))
	requireBusy(t, rlock.New(c, name).TryDo(f.ctx, nothing))

	status := must(a.Status(f.ctx))(t)
	require.InDelta(t, time.Minute, status.TTL, float64(harness.Promptly))
	require.Equal(t, rlock.Status{Locked: true, Readers: 2, Label: "b", Holder: status.Holder, TTL: status.TTL}, status)

	require.NoError(t, second.Unlock(f.ctx))
	requireBusy(t, refusal(b.TryLock(f.ctx)))
	require.NoError(t, first.Unlock(f.ctx))
	for _, write := range []func(context.Context, func(context.Context) error) error{a.Do, rlock.New(c, name).Do} {
		require.NoError(t, write(f.ctx, func(context.Context) error {
			requireBusy(t, b.TryRDo(f.ctx, nothing))
			requireBusy(t, b.TryDo(f.ctx, nothing))
			require.Zero(t, must(b.Status(f.ctx))(t).Readers)
			return nil
		}))
	}
	require.Zero(t, must(a.Status(f.ctx))(t))
	require.Empty(t, f.Keys())
}

func TestRWServesInArrivalOrderAndReadersTogether(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("rw")
	a, b := rlock.NewRW(f.client(), name), rlock.NewRW(f.client(), name)
	_, reader := take(f.ctx, t, a.RLock)
	writer1 := enqueue(f.ctx, f, name, "lock", b.Lock)
	requireBusy(t, a.TryRDo(f.ctx, nothing))
	var batch []<-chan grant[*rlock.Hold]
	for _, rw := range []*rlock.RWMutex{a, b, a} {
		batch = append(batch, enqueue(f.ctx, f, name, "lock", rw.RLock))
	}
	writer2 := enqueue(f.ctx, f, name, "lock", a.Lock)
	lastReader := enqueue(f.ctx, f, name, "lock", b.RLock)

	require.NoError(t, reader.Unlock(f.ctx))
	require.NoError(t, admitted(t, writer1).Unlock(f.ctx))
	for i, pending := range batch {
		status := must(a.Status(f.ctx))(t)
		require.Equal(t, [2]int{len(batch) - i, 2}, [2]int{status.Readers, status.Waiters})
		require.NoError(t, admitted(t, pending).Unlock(f.ctx))
	}
	require.NoError(t, admitted(t, writer2).Unlock(f.ctx))
	require.NoError(t, admitted(t, lastReader).Unlock(f.ctx))
}

func TestRWNeverLetsAWriterInWithAnyoneElse(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const writer = 1000
	var inside atomic.Int64
	visit := func(weight, most int64) func(context.Context) error {
		return func(context.Context) error {
			assert.LessOrEqual(t, inside.Add(weight), most)
			time.Sleep(time.Millisecond)
			inside.Add(-weight)
			return nil
		}
	}
	var callers errgroup.Group
	for range 3 {
		rw := rlock.NewRW(f.client(), f.Name("rw"))
		for caller := range 4 {
			callers.Go(func() (err error) {
				for round := 0; round < 10 && err == nil; round++ {
					if (caller+round)%3 == 0 {
						err = rw.Do(f.ctx, visit(writer, writer))
					} else {
						err = rw.RDo(f.ctx, visit(1, writer-1))
					}
				}
				return err
			})
		}
	}
	require.NoError(t, callers.Wait())
}

func TestRWReadNestsPastAWaitingWriter(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("rw")
	c, link := f.proxied()
	rw := rlock.NewRW(c, name)
	held, outer := take(f.ctx, t, rw.RLock)
	writer := enqueue(f.ctx, f, name, "lock", rlock.NewRW(f.client(), name).Lock)

	link.ResetLog()
	_, inner := take(held, t, rw.RLock)
	_, sibling := take(held, t, rlock.NewRW(c, name).TryRLock)
	requireInvalid(t, rw.Do(held, nothing), "write inside a read")
	requireInvalid(t, rlock.New(c, name).Do(held, nothing), "write inside a read")
	require.NoError(t, outer.Unlock(f.ctx))
	require.NoError(t, inner.Unlock(f.ctx))
	require.Zero(t, link.Count(proxy.Script("step", "release")))
	require.Empty(t, writer)

	require.NoError(t, sibling.Unlock(f.ctx))
	admitted(t, writer)
}

func TestRWReadNestsInAWrite(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("rw")
	rw, other := rlock.NewRW(f.client(), name), rlock.NewRW(f.client(), name)
	held, write := take(f.ctx, t, rw.Lock)
	reading, read := take(held, t, rw.RLock)
	require.NoError(t, rw.TryRDo(held, nothing))
	requireInvalid(t, rw.Do(reading, nothing), "write inside a read")
	requireBusy(t, rw.TryDo(held, nothing))

	require.NoError(t, write.Unlock(f.ctx))
	requireBusy(t, other.TryDo(f.ctx, nothing))
	require.NoError(t, read.Unlock(f.ctx))
	require.NoError(t, other.TryDo(f.ctx, nothing))
}

func holdRead(child *harness.Child) error {
	return holdUntilKilled(child, func(ctx context.Context, c *rcoord.Client) error {
		return refusal(rlock.NewRW(c, child.Args[0]).RLock(ctx))
	})
}

func TestRWEachReaderHasItsOwnLease(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("rw")
	rw := rlock.NewRW(f.client(), name, rlock.WithWatchdogTTL(short))
	held, living := take(f.ctx, t, rw.RLock)
	worker := f.Worker("read", name)
	worker.Expect("held")
	writer := enqueue(f.ctx, f, name, "lock", rlock.NewRW(f.client(), name).Lock)

	worker.Kill()
	harness.Within(t, harness.Promptly, "the dead reader lapses", func() bool { return must(rw.Status(f.ctx))(t).Readers == 1 })
	require.NoError(t, held.Err())
	require.Empty(t, writer)
	require.NoError(t, living.Unlock(f.ctx))
	admitted(t, writer)
}

func TestRWLongLeaseOfAReaderThatLeftDelaysNobody(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name, c := f.Name("rw"), f.client()
	rw := rlock.NewRW(c, name, rlock.WithFixedTTL(time.Hour))
	_, long := take(f.ctx, t, rw.RLock)
	held, shorter := take(f.ctx, t, rw.RLock)
	require.NoError(t, long.Unlock(f.ctx))
	require.NoError(t, shorter.Extend(f.ctx, short))

	admitted(t, startGrant(f.ctx, rlock.NewRW(c, name).Lock))
	require.Error(t, held.Err(), "the loss comes before the next grant")
	require.ErrorIs(t, shorter.Unlock(f.ctx), rlock.ErrLost)
}

func TestRWForceUnlockRemovesAllReaders(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := f.Name("rw")
	rw, operator := rlock.NewRW(f.client(), name), rlock.NewRW(f.client(), name)
	require.False(t, must(operator.ForceUnlock(f.ctx))(t))
	_, first := take(f.ctx, t, rw.RLock)
	_, second := take(f.ctx, t, rw.RLock)
	writer := enqueue(f.ctx, f, name, "lock", rw.Lock)
	reader := enqueue(f.ctx, f, name, "lock", rw.RLock)

	require.True(t, must(operator.ForceUnlock(f.ctx))(t))
	write := admitted(t, writer)
	require.ErrorIs(t, first.Unlock(f.ctx), rlock.ErrLost)
	require.True(t, must(operator.ForceUnlock(f.ctx))(t))
	admitted(t, reader)
	require.ErrorIs(t, write.Unlock(f.ctx), rlock.ErrLost)
	require.ErrorIs(t, second.Unlock(f.ctx), rlock.ErrLost)
	require.Equal(t, 1, must(rw.Status(f.ctx))(t).Readers)
}

func TestRWOnlyAWriterFencesExecsAndTransfers(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, data := f.client(), f.Lasting("{rw}data")
	rw := rlock.NewRW(c, f.Name("{rw}"))
	held, read := take(f.ctx, t, rw.RLock)
	requireInvalid(t, errOf(rw.Fence(held)), "read hold")
	requireInvalid(t, errOf(rw.Exec(held, command(c.Redis().B(), "INCR", data))), "read hold")
	requireInvalid(t, errOf(read.Transfer(f.ctx, time.Minute)), "read hold")
	require.NoError(t, read.Unlock(f.ctx))

	held, _ = take(f.ctx, t, rw.Lock)
	require.Positive(t, must(rw.Fence(held))(t))
	must(rw.Exec(held, command(c.Redis().B(), "INCR", data)))(t)
	require.Equal(t, "1", f.text("GET", data))
}

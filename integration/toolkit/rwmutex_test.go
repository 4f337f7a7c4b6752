package toolkit_test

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
	l := newLab(t)
	name, c := l.Name("rw"), l.Client(rcoord.WithLabel("b"))
	a, b := rlock.NewRW(l.Client(), name), rlock.NewRW(c, name, rlock.WithWatchdogTTL(time.Minute))
	_, first := take(l.ctx, t, a.RLock)
	_, second := take(l.ctx, t, b.TryRLock)
	requireBusy(t, a.TryDo(l.ctx, nothing))
	requireBusy(t, rlock.New(c, name).TryDo(l.ctx, nothing))

	status := must(a.Status(l.ctx))(t)
	require.InDelta(t, time.Minute, status.TTL, float64(harness.Promptly))
	require.Equal(t, rlock.Status{Locked: true, Readers: 2, Label: "b", Holder: status.Holder, TTL: status.TTL}, status)

	require.NoError(t, second.Unlock(l.ctx))
	requireBusy(t, refusal(b.TryLock(l.ctx)))
	require.NoError(t, first.Unlock(l.ctx))
	for _, write := range []func(context.Context, func(context.Context) error) error{a.Do, rlock.New(c, name).Do} {
		require.NoError(t, write(l.ctx, func(context.Context) error {
			requireBusy(t, b.TryRDo(l.ctx, nothing))
			requireBusy(t, b.TryDo(l.ctx, nothing))
			require.Zero(t, must(b.Status(l.ctx))(t).Readers)
			return nil
		}))
	}
	require.Zero(t, must(a.Status(l.ctx))(t))
	require.Empty(t, l.Keys())
}

func TestRWServesInArrivalOrderAndReadersTogether(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("rw")
	a, b := rlock.NewRW(l.Client(), name), rlock.NewRW(l.Client(), name)
	_, reader := take(l.ctx, t, a.RLock)
	writer1 := enqueue(l.ctx, l, name, "lock", b.Lock)
	requireBusy(t, a.TryRDo(l.ctx, nothing))
	var batch []<-chan grant[*rlock.Hold]
	for _, rw := range []*rlock.RWMutex{a, b, a} {
		batch = append(batch, enqueue(l.ctx, l, name, "lock", rw.RLock))
	}
	writer2 := enqueue(l.ctx, l, name, "lock", a.Lock)
	lastReader := enqueue(l.ctx, l, name, "lock", b.RLock)

	require.NoError(t, reader.Unlock(l.ctx))
	require.NoError(t, admitted(t, writer1).Unlock(l.ctx))
	for i, pending := range batch {
		status := must(a.Status(l.ctx))(t)
		require.Equal(t, [2]int{len(batch) - i, 2}, [2]int{status.Readers, status.Waiters})
		require.NoError(t, admitted(t, pending).Unlock(l.ctx))
	}
	require.NoError(t, admitted(t, writer2).Unlock(l.ctx))
	require.NoError(t, admitted(t, lastReader).Unlock(l.ctx))
}

func TestRWNeverLetsAWriterInWithAnyoneElse(t *testing.T) {
	t.Parallel()
	l := newLab(t)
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
		rw := rlock.NewRW(l.Client(), l.Name("rw"))
		for caller := range 4 {
			callers.Go(func() (err error) {
				for round := 0; round < 10 && err == nil; round++ {
					if (caller+round)%3 == 0 {
						err = rw.Do(l.ctx, visit(writer, writer))
					} else {
						err = rw.RDo(l.ctx, visit(1, writer-1))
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
	l := newLab(t)
	name := l.Name("rw")
	c, link := l.Proxied()
	rw := rlock.NewRW(c, name)
	held, outer := take(l.ctx, t, rw.RLock)
	writer := enqueue(l.ctx, l, name, "lock", rlock.NewRW(l.Client(), name).Lock)

	link.ResetLog()
	_, inner := take(held, t, rw.RLock)
	_, sibling := take(held, t, rlock.NewRW(c, name).TryRLock)
	requireInvalid(t, rw.Do(held, nothing), "write inside a read")
	requireInvalid(t, rlock.New(c, name).Do(held, nothing), "write inside a read")
	require.NoError(t, outer.Unlock(l.ctx))
	require.NoError(t, inner.Unlock(l.ctx))
	require.Zero(t, link.Count(proxy.Script("step", "release")))
	require.Empty(t, writer)

	require.NoError(t, sibling.Unlock(l.ctx))
	admitted(t, writer)
}

func TestRWReadNestsInAWrite(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("rw")
	rw, other := rlock.NewRW(l.Client(), name), rlock.NewRW(l.Client(), name)
	held, write := take(l.ctx, t, rw.Lock)
	reading, read := take(held, t, rw.RLock)
	require.NoError(t, rw.TryRDo(held, nothing))
	requireInvalid(t, rw.Do(reading, nothing), "write inside a read")
	requireBusy(t, rw.TryDo(held, nothing))

	require.NoError(t, write.Unlock(l.ctx))
	requireBusy(t, other.TryDo(l.ctx, nothing))
	require.NoError(t, read.Unlock(l.ctx))
	require.NoError(t, other.TryDo(l.ctx, nothing))
}

func holdRead(child *harness.Child) error {
	return holdUntilKilled(child, func(ctx context.Context, c *rcoord.Client) error {
		return refusal(rlock.NewRW(c, child.Args[0]).RLock(ctx))
	})
}

func TestRWEachReaderHasItsOwnLease(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("rw")
	rw := rlock.NewRW(l.Client(), name, rlock.WithWatchdogTTL(shortLease))
	held, living := take(l.ctx, t, rw.RLock)
	worker := l.Worker("read", name)
	worker.Expect("held")
	writer := enqueue(l.ctx, l, name, "lock", rlock.NewRW(l.Client(), name).Lock)

	worker.Kill()
	harness.Within(t, harness.Promptly, "the dead reader lapses", func() bool { return must(rw.Status(l.ctx))(t).Readers == 1 })
	require.NoError(t, held.Err())
	require.Empty(t, writer)
	require.NoError(t, living.Unlock(l.ctx))
	admitted(t, writer)
}

func TestRWLongLeaseOfAReaderThatLeftDelaysNobody(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name, c := l.Name("rw"), l.Client()
	rw := rlock.NewRW(c, name, rlock.WithFixedTTL(time.Hour))
	_, long := take(l.ctx, t, rw.RLock)
	held, short := take(l.ctx, t, rw.RLock)
	require.NoError(t, long.Unlock(l.ctx))
	require.NoError(t, short.Extend(l.ctx, shortLease))

	admitted(t, start(l.ctx, rlock.NewRW(c, name).Lock))
	require.Error(t, held.Err(), "the loss comes before the next grant")
	require.ErrorIs(t, short.Unlock(l.ctx), rlock.ErrLost)
}

func TestRWForceUnlockRemovesAllReaders(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	name := l.Name("rw")
	rw, operator := rlock.NewRW(l.Client(), name), rlock.NewRW(l.Client(), name)
	require.False(t, must(operator.ForceUnlock(l.ctx))(t))
	_, first := take(l.ctx, t, rw.RLock)
	_, second := take(l.ctx, t, rw.RLock)
	writer := enqueue(l.ctx, l, name, "lock", rw.Lock)
	reader := enqueue(l.ctx, l, name, "lock", rw.RLock)

	require.True(t, must(operator.ForceUnlock(l.ctx))(t))
	write := admitted(t, writer)
	require.ErrorIs(t, first.Unlock(l.ctx), rlock.ErrLost)
	require.True(t, must(operator.ForceUnlock(l.ctx))(t))
	admitted(t, reader)
	require.ErrorIs(t, write.Unlock(l.ctx), rlock.ErrLost)
	require.ErrorIs(t, second.Unlock(l.ctx), rlock.ErrLost)
	require.Equal(t, 1, must(rw.Status(l.ctx))(t).Readers)
}

func TestRWOnlyAWriterFencesExecsAndTransfers(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c, data := l.Client(), l.Lasting("{rw}data")
	rw := rlock.NewRW(c, l.Name("{rw}"))
	held, read := take(l.ctx, t, rw.RLock)
	requireInvalid(t, errOf(rw.Fence(held)), "read hold")
	requireInvalid(t, errOf(rw.Exec(held, command(c.Redis().B(), "INCR", data))), "read hold")
	requireInvalid(t, errOf(read.Transfer(l.ctx, time.Minute)), "read hold")
	require.NoError(t, read.Unlock(l.ctx))

	held, _ = take(l.ctx, t, rw.Lock)
	require.Positive(t, must(rw.Fence(held))(t))
	must(rw.Exec(held, command(c.Redis().B(), "INCR", data)))(t)
	require.Equal(t, "1", l.text("GET", data))
}

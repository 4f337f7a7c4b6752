//go:build interop

package redisson

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/contest"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/rlock"
)

// shortLease is also that of the driver's short-watchdog profile.
const shortLease = 4 * time.Second

func lockChannel(name string) string { return keys.Redisson("redisson_lock__channel", name) }

func nothing(context.Context) error { return nil }

func (p pair) lock(m *rlock.Mutex) (context.Context, *rlock.Hold) {
	p.t.Helper()
	held, hold, err := m.TryLock(p.t.Context())
	require.NoError(p.t, err)
	return held, hold
}

func (p pair) unlock(hold *rlock.Hold) {
	p.t.Helper()
	require.NoError(p.t, hold.Unlock(p.t.Context()))
}

func (p pair) requireBusy(m *rlock.Mutex) {
	p.t.Helper()
	require.ErrorIs(p.t, m.TryDo(p.t.Context(), nothing), rlock.ErrNotAcquired)
}

func passThrough(m *rlock.Mutex) func(context.Context) error {
	return func(ctx context.Context) error { return m.Do(ctx, nothing) }
}

func lockExclusion(t *testing.T, p pair) {
	for _, kind := range []string{"RLock", "RFencedLock", "RFairLock"} {
		name := p.Name(kind)
		for _, m := range []*rlock.Mutex{rlock.New(p.client, name), rlock.NewFair(p.client, name)} {
			_, hold := p.lock(m)
			p.java.expect("false", kind+".tryLock", name)
			p.java.expect("true", kind+".isLocked", name)
			require.ErrorContains(t, p.java.try(kind+".unlock", name).err, "IllegalMonitorStateException")
			p.unlock(hold)

			p.java.expect("true", kind+".tryLock", name)
			p.java.expect("true", kind+".tryLock", name)
			status, err := m.Status(t.Context())
			require.NoError(t, err)
			require.True(t, status.Locked && status.Foreign && status.TTL > 0, "%+v", status)
			p.java.call(kind+".unlock", name)
			p.requireBusy(m)
			in := p.goWaits(passThrough(m))
			p.java.call(kind+".unlock", name)
			p.goGetsIn(in)
		}
	}
}

// wakeEachOther relies on both sides' default lease, of 30 s, being far longer than "promptly".
func (p pair) wakeEachOther(kind, name string) {
	m := rlock.New(p.client, name)
	_, hold := p.lock(m)
	javaIn := p.javaWaits(lockChannel(name), kind+".lock", name)
	p.unlock(hold)
	p.javaGetsIn(javaIn)

	goIn := p.goWaits(passThrough(m))
	p.java.call(kind+".unlock", name)
	p.goGetsIn(goIn)
}

func lockWakeUps(_ *testing.T, p pair) {
	p.wakeEachOther("RLock", p.Name("plain"))
	p.wakeEachOther("RFencedLock", p.Name("fenced"))
}

func lockWithHashTag(_ *testing.T, p pair) { p.wakeEachOther("RLock", p.Name("{tenant}:lock")) }

func lockWakesUnshardedJava(_ *testing.T, p pair) {
	if p.Topology == harness.Cluster { // Elsewhere Java is never sharded.
		p.java.call("use", "unsharded")
	}
	p.wakeEachOther("RLock", p.Name("lock"))
}

func lockOfDeadHolder(t *testing.T, p pair) {
	name := p.Name("lock")
	p.java.call("RLock.lockFor", name, "1000")
	held, hold, err := rlock.New(p.client, name, rlock.WithWait(harness.Promptly), rlock.WithFixedTTL(time.Second)).Lock(t.Context())
	require.NoError(t, err)
	p.java.expect("false", "RLock.isHeldByCurrentThread", name)

	p.javaGetsIn(p.java.start("RLock.lock", name))
	require.ErrorIs(t, context.Cause(held), rlock.ErrLost)
	require.ErrorIs(t, hold.Unlock(t.Context()), rlock.ErrLost)
	p.java.call("RLock.unlock", name)
}

func watchdogs(t *testing.T, p pair) {
	ours, theirs := p.Name("ours"), p.Name("theirs")
	p.java.call("use", "short-watchdog")
	p.java.call("RLock.lock", theirs)
	require.LessOrEqual(t, p.Int("PTTL", theirs), shortLease.Milliseconds())
	_, hold := p.lock(rlock.New(p.client, ours, rlock.WithWatchdogTTL(shortLease)))

	other := p.java.jvm.thread(t)
	javaIn := other.start("RLock.lock", ours)
	goIn := p.goWaits(passThrough(rlock.New(p.client, theirs)))
	harness.Never(t, shortLease+settle, "Java has outlasted our watchdog", javaIn)
	harness.Never(t, settle, "we have outlasted Java's watchdog", goIn)

	p.unlock(hold)
	p.javaGetsIn(javaIn)
	other.call("RLock.unlock", ours)
	p.java.call("RLock.unlock", theirs)
	p.goGetsIn(goIn)
}

func forceUnlockByJava(t *testing.T, p pair) {
	for _, kind := range []string{"RLock", "RFencedLock"} {
		name := p.Name(kind)
		held, hold := p.lock(rlock.New(p.client, name, rlock.WithWatchdogTTL(3*shortLease)))
		in := p.goWaits(passThrough(rlock.New(p.Client(), name)))
		p.java.expect("true", kind+".forceUnlock", name)
		p.goGetsIn(in)
		harness.Await(t, "the loss is announced", held.Done())
		require.ErrorIs(t, hold.Unlock(t.Context()), rlock.ErrLost)
	}
}

func forceUnlockByGo(t *testing.T, p pair) {
	for _, kind := range []string{"RLock", "RFencedLock"} {
		name, holder := p.Name(kind), p.java.jvm.thread(t)
		holder.call(kind+".lock", name)
		in := p.javaWaits(lockChannel(name), kind+".lock", name)
		freed, err := rlock.New(p.client, name).ForceUnlock(t.Context())
		require.NoError(t, err)
		require.True(t, freed)
		p.javaGetsIn(in)
		require.ErrorContains(t, holder.try(kind+".unlock", name).err, "IllegalMonitorStateException")
		p.java.call(kind+".unlock", name)
	}
}

func fencingTokens(t *testing.T, p pair) {
	for _, name := range []string{p.Name("lock"), p.Name("{tenant}:lock")} {
		m := rlock.New(p.client, name)
		var last int64
		rises := func(token int64) {
			t.Helper()
			require.Greater(t, token, last)
			last = token
		}
		for range 3 {
			for range 2 {
				rises(p.java.number("RFencedLock.lockAndGetToken", name))
				p.java.call("RFencedLock.unlock", name)
			}
			held, hold := p.lock(m)
			token, err := m.Fence(held)
			require.NoError(t, err)
			rises(token)
			require.Equal(t, token, p.java.number("RFencedLock.getToken", name))
			p.unlock(hold)
		}
		require.EqualValues(t, -1, p.Int("PTTL", keys.Redisson("redisson_lock_token", name)), "Java's counter gets no TTL")
	}
}

// readWriteLocks pins down why these cannot be shared.
func readWriteLocks(t *testing.T, p pair) {
	name := p.Name("rw")
	rw := rlock.NewRW(p.client, name)
	require.NoError(t, rw.RDo(t.Context(), func(context.Context) error {
		require.ErrorContains(t, p.java.try("RReadLock.tryLock", name).err, "WRONGTYPE")
		return nil
	}))
	require.NoError(t, rw.Do(t.Context(), func(context.Context) error {
		p.java.expect("true", "RWriteLock.tryLock", name) // Java walks in.
		p.java.call("RWriteLock.unlock", name)
		return nil
	}))
}

func sharedCounter(t *testing.T, p pair) {
	name := p.Name("lock")
	clients := []*rcoord.Client{p.client, p.Client()}
	contest.Run(t, p.Redis(), p.Name("counter"), func(i int) contest.Worker {
		return contest.Under(rlock.New(clients[i%2], name).Do, p.Redis())
	}, func(int) contest.Worker {
		java := p.java.jvm.thread(t)
		return func(ctx context.Context, counter string) (int64, error) {
			select {
			case r := <-java.start("RLock.contend", name, counter, strconv.FormatInt(contest.Length.Milliseconds(), 10)):
				if r.err != nil {
					return 0, r.err
				}
				return strconv.ParseInt(r.value, 10, 64)
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		}
	})
}

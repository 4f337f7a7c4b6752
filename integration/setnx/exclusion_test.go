package setnx_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
)

func mustLock(t *testing.T, m *rlock.Mutex) (context.Context, *rlock.Hold) {
	t.Helper()
	held, hold, err := m.TryLock(t.Context())
	require.NoError(t, err)
	return held, hold
}

func requireBusy(t *testing.T, m *rlock.Mutex) {
	t.Helper()
	_, _, err := m.TryLock(t.Context())
	require.ErrorIs(t, err, rlock.ErrNotAcquired)
}

func (p pattern) requireTry(t *testing.T, old *legacy, want bool) {
	t.Helper()
	got, err := p.try(old, t.Context())
	require.NoError(t, err)
	require.Equal(t, want, got, "whether old code got the lock")
}

func nothing(context.Context) error { return nil }

func TestOldCodeAndOursExcludeEachOther(t *testing.T) {
	t.Parallel()
	for title, p := range patterns {
		for kind, lock := range map[string]constructor{"NewSetNX": rlock.NewSetNX, "New": rlock.New} {
			if kind == "New" && p.stamped {
				continue // See TestCodeThatReadsTheKeyNeedsNewSetNX.
			}
			t.Run(title+"/"+kind, func(t *testing.T) {
				env := harness.New(t)
				old := &legacy{rdb: env.Redis(), key: env.Name("lock")}
				m := lock(env.Client(), old.key, p.options()...)

				p.requireTry(t, old, true)
				requireBusy(t, m)
				status, err := m.Status(t.Context())
				require.NoError(t, err)
				require.True(t, status.Locked && status.Foreign, "%+v", status)
				require.Equal(t, old.value, status.Holder)
				require.NoError(t, p.release(old, t.Context()))

				_, hold := mustLock(t, m)
				p.requireTry(t, old, false)
				status, err = m.Status(t.Context())
				require.NoError(t, err)
				require.True(t, status.Locked && !status.Foreign, "%+v", status)
				require.NoError(t, hold.Unlock(t.Context()))

				p.requireTry(t, old, true)
				require.NoError(t, p.release(old, t.Context()))
			})
		}
	}
}

func TestCodeThatReadsTheKeyNeedsNewSetNX(t *testing.T) {
	t.Parallel()
	env := harness.New(t)
	old := &legacy{rdb: env.Redis(), key: env.Name("lock")}
	_, hold := mustLock(t, rlock.New(env.Client(), old.key))
	_, err := timestamp.try(old, t.Context())
	require.ErrorContains(t, err, "WRONGTYPE")
	require.NoError(t, hold.Unlock(t.Context()))
}

func TestNewSetNXAndNewExcludeEachOther(t *testing.T) {
	t.Parallel()
	for title, opts := range map[string][]rlock.Option{"plain": nil, "timestamp": {rlock.WithTimestampValue()}} {
		t.Run(title, func(t *testing.T) {
			env := harness.New(t)
			name := env.Name("lock")
			before, after := rlock.NewSetNX(env.Client(), name, opts...), rlock.New(env.Client(), name)
			for _, pair := range [][2]*rlock.Mutex{{before, after}, {after, before}} {
				_, hold := mustLock(t, pair[0])
				requireBusy(t, pair[1])
				in := harness.Go(func() error { return pair[1].Do(t.Context(), nothing) })
				harness.Never(t, settle, "both hold the lock", in)
				require.NoError(t, hold.Unlock(t.Context()))
				require.NoError(t, harness.Await(t, "the other kind is in", in))
			}
		})
	}
}

func TestALateReleaseByOldCode(t *testing.T) {
	t.Parallel()
	env := harness.New(t)
	old := &legacy{rdb: env.Redis(), key: env.Name("lock"), value: "a hold that has expired"}
	m := rlock.NewSetNX(env.Client(), old.key, rlock.WithWatchdogTTL(shortLease))
	held, hold := mustLock(t, m)

	require.ErrorIs(t, old.compareAndDelete(t.Context()), errNotMine)
	requireBusy(t, m)

	// A plain DEL takes our lock away. We must learn of it, and spare the next holder's key.
	require.NoError(t, old.del(t.Context()))
	patterns["SET NX PX, DEL"].requireTry(t, old, true)
	harness.Await(t, "the loss is announced", held.Done())
	require.ErrorIs(t, context.Cause(held), rlock.ErrLost)
	require.ErrorIs(t, hold.Unlock(t.Context()), rlock.ErrLost)
	require.NoError(t, old.compareAndDelete(t.Context()))
}

package realredis_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/rlock"
)

func requireUnwanted(t *testing.T, h *rlock.Hold) {
	t.Helper()
	select {
	case <-h.Wanted():
		t.Fatal("the hold is wanted, though nobody waits")
	case <-time.After(moment):
	}
}

func TestHolderHearsThatItIsWanted(t *testing.T) {
	t.Parallel()
	forEachMutex(t, func(t *testing.T, f *fixture, mutex primitives.NewMutex) {
		name := f.Name("m")
		here, elsewhere := mutex(f.client(), name), mutex(f.client(), name)
		held, h := take(f.ctx, t, here.Lock)
		for _, next := range []*rlock.Mutex{here, elsewhere} {
			requireBusy(t, elsewhere.TryDo(f.ctx, nothing))
			requireUnwanted(t, h)
			pending := startGrant(f.ctx, next.Lock)
			harness.Await(t, "the hold is wanted", h.Wanted())
			require.NoError(t, h.Unlock(held))
			h = admitted(t, pending)
		}
		requireUnwanted(t, h)
		require.NoError(t, h.Unlock(f.ctx))
	})
}

func TestReadersAndSeveralLocksAreWanted(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c, other, a, b := f.client(), f.client(), f.Name("a"), f.Name("b")
	for _, acquire := range []acquirer[*rlock.Hold]{rlock.NewRW(c, b).RLock, rlock.All(rlock.New(c, a), rlock.New(c, b)).Lock} {
		_, h := take(f.ctx, t, acquire)
		requireUnwanted(t, h)
		pending := startGrant(f.ctx, rlock.New(other, b).Lock)
		harness.Await(t, "the hold is wanted", h.Wanted())
		require.NoError(t, h.Unlock(f.ctx))
		require.NoError(t, admitted(t, pending).Unlock(f.ctx))
	}
}

func TestHolderIsWantedByThoseWhoWaitAsJavaDoes(t *testing.T) {
	t.Parallel()
	f := fixtureOn(t, harness.Private(t, harness.Spec{Topology: harness.Standalone}))
	name := f.Name("m")
	_, h := take(f.ctx, t, rlock.New(f.client(), name).Lock)
	requireUnwanted(t, h)
	java, stop := f.NewRedis().Dedicate()
	defer stop()
	require.NoError(t, java.Do(context.Background(), java.B().Subscribe().Channel("redisson_lock__channel:{"+name+"}").Build()).Error())
	harness.Await(t, "the hold is wanted", h.Wanted())
	require.NoError(t, h.Unlock(f.ctx))
}

func TestOnWantedStopsOnlyAHolderThatShouldStop(t *testing.T) {
	t.Parallel()
	for _, event := range []string{"waiter", "loss", "close", "unlock"} {
		t.Run(event, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t)
			c, ctx := env.Client(), t.Context()
			other := rlock.New(env.Client(), env.Name("m"))
			_, h := take(ctx, t, rlock.New(c, env.Name("m")).Lock)
			stopped := make(chan struct{})
			h.OnWanted(func() { close(stopped) })
			harness.Never(t, moment, "the holder is stopped for nothing", stopped)
			switch event {
			case "waiter":
				pending := startGrant(ctx, other.Lock)
				defer func() {
					require.NoError(t, h.Unlock(ctx))
					require.NoError(t, admitted(t, pending).Unlock(ctx))
				}()
			case "loss":
				env.Do("DEL", env.Name("m"))
			case "close":
				require.NoError(t, c.Close())
			case "unlock":
				require.NoError(t, h.Unlock(ctx))
				harness.Never(t, moment, "the holder is stopped after its Unlock", stopped)
				return
			}
			harness.AwaitWithin(t, harness.Patience, "the holder is stopped", stopped)
		})
	}
}

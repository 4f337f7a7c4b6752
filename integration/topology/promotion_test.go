package topology_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

var underSentinel = []harness.Topology{harness.Sentinel}

// Sentinel promotes a replica first, and the old primary takes writes for some seconds more.
func TestPlannedFailoverUndoesNothingThatWasTold(t *testing.T) {
	on(t, withFailover, replicated, addThroughAPlannedFailover)
}

// The replica that is not promoted goes on acknowledging the old primary's writes.
func TestPlannedFailoverWithTwoReplicasUndoesNothingThatWasTold(t *testing.T) {
	on(t, underSentinel, harness.Spec{Replicas: 2}, addThroughAPlannedFailover)
}

func addThroughAPlannedFailover(t *testing.T, env *harness.Env) {
	name := env.Lasting("sold")
	require.NoError(t, env.Replicated(name))
	sold := rsemaphore.NewCounter(dial(t, env.URL(), quiet), name)
	require.NoError(t, sold.Add(t.Context(), 1))
	told := int64(1)
	failover := harness.Go(func() error { return env.Failover(name) })
	for afterwards := 0; afterwards < 10; {
		if sold.Add(t.Context(), 1) != nil {
			continue
		}
		told++
		time.Sleep(time.Millisecond)
		if len(failover) > 0 {
			afterwards++
		}
	}
	require.NoError(t, <-failover)
	kept, err := primaryOf(t, env, name).Do("GET", name)
	require.NoError(t, err)
	value, err := kept.AsInt64()
	require.NoError(t, err)
	require.GreaterOrEqual(t, value, told)
}

// Each call comes from a new client, as it does from the command or from a replica that has just started.
func TestPlannedFailoverUndoesNothingThatANewClientWasTold(t *testing.T) {
	on(t, underSentinel, replicated, func(t *testing.T, env *harness.Env) {
		name := env.Lasting("sold")
		require.NoError(t, env.Replicated(name))
		add := func() error {
			c := dial(t, env.URL(), quiet)
			defer c.Close()
			return rsemaphore.NewCounter(c, name).Add(t.Context(), 1)
		}
		require.NoError(t, add())
		told := int64(1)
		failover := harness.Go(func() error { return env.Failover(name) })
		pace := time.NewTicker(50 * time.Millisecond)
		defer pace.Stop()
		var calls []<-chan error
		for len(failover) == 0 {
			<-pace.C
			calls = append(calls, harness.Go(add))
		}
		require.NoError(t, <-failover)
		for _, call := range calls {
			if <-call == nil {
				told++
			}
		}
		kept, err := primaryOf(t, env, name).Do("GET", name)
		require.NoError(t, err)
		value, err := kept.AsInt64()
		require.NoError(t, err)
		require.GreaterOrEqual(t, value, told)
	})
}

// The replica is healthy throughout. It is the primary that does not read its acknowledgement in time.
func TestAPrimaryThatStallsFailsNoCall(t *testing.T) {
	on(t, []harness.Topology{harness.Standalone}, replicated, func(t *testing.T, env *harness.Env) {
		name := env.Lasting("sold")
		require.NoError(t, env.Replicated(name))
		primary := primaryOf(t, env, name)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var served atomic.Int64
		var callers sync.WaitGroup
		keepCalling := func(call func() error) {
			callers.Go(func() {
				for ctx.Err() == nil {
					if err := call(); err != nil {
						t.Error(err)
					}
					served.Add(1)
					time.Sleep(time.Millisecond)
				}
			})
		}
		for _, lockName := range []string{"a", "b", "c"} {
			c := dial(t, env.URL(), quiet)
			keepCalling(func() error { return rsemaphore.NewCounter(c, name).Add(t.Context(), 1) })
			keepCalling(func() error { return rlock.New(c, env.Name(lockName)).Do(t.Context(), nothing) })
		}
		for range 3 {
			before := served.Load()
			harness.Eventually(t, "calls are served", func() bool { return served.Load() > before+200 })
			require.NoError(t, primary.Pause()) // As a slow query does, but without taking a core.
			time.Sleep(1500 * time.Millisecond)
			require.NoError(t, primary.Resume())
		}
		stop()
		callers.Wait()
	})
}

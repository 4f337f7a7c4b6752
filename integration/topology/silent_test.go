package topology_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rlock"
)

// openThrough opens a client whose timeouts outlast the test, so that they cannot be what moves it.
func openThrough(t *testing.T, env *harness.Env) (*rcoord.Client, *proxy.Proxy) {
	t.Helper()
	option, err := rueidis.ParseURL(env.URL())
	require.NoError(t, err)
	link := env.Proxy()
	option.DialCtxFn, option.ConnWriteTimeout = link.Dial, time.Hour
	option.Dialer.Timeout, option.Sentinel.Dialer.Timeout = time.Hour, time.Hour
	c, err := rcoord.Open(option, quiet)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c, link
}

func TestOpenLeavesASilentPrimaryOnceItIsReplaced(t *testing.T) {
	t.Parallel()
	for title, silentSentinels := range map[string]int{"alone": 0, "with two Sentinels": 2} {
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			env := harness.Private(t, harness.Spec{Topology: harness.Sentinel})
			c, link := openThrough(t, env)
			_, hold := lock(t, rlock.New(c, env.Name("held")))
			require.NoError(t, env.Replicated(""))

			old := primaryOf(t, env, "")
			link.BlackHole(old.Addr())
			for _, sentinel := range env.Sentinels()[1 : 1+silentSentinels] {
				link.BlackHole(sentinel.Addr())
			}
			time.Sleep(2500 * time.Millisecond) // for rueidis's refresh to begin, and stick
			require.NoError(t, env.Failover(""))
			promoted := time.Now()
			harness.Eventually(t, "a lock is taken on the new primary", func() bool {
				ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
				defer cancel()
				return rlock.New(c, env.Name(time.Now().String())).TryDo(ctx, nothing) == nil
			})
			t.Log("moved after", time.Since(promoted))
			require.NoError(t, hold.Unlock(t.Context()))
		})
	}
}

func TestOpenWaitsForASlowPrimary(t *testing.T) {
	t.Parallel()
	env := harness.Private(t, harness.Spec{Topology: harness.Sentinel})
	c, link := openThrough(t, env)
	rdb, primary := c.Redis(), primaryOf(t, env, "")
	require.NoError(t, primary.Pause())
	link.ResetLog()
	answered := harness.Go(func() error { return rdb.Do(t.Context(), rdb.B().Del().Key("k").Build()).Error() })
	harness.Eventually(t, "the Sentinels have been asked again and again", func() bool { return link.Count(proxy.Named("SENTINEL")) > 20 })
	require.NoError(t, primary.Resume())
	require.NoError(t, harness.Await(t, "the command is answered", answered))
}

package harness

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/proxy"
)

func TestMain(m *testing.M) { Main(m, Job{Name: "echo", Run: echo}) }

// echo stores each line that it hears at the key in its argument, and says it back.
func echo(c *Child) error {
	rdb, err := c.NewRedis()
	for line, ok := c.Hear(); ok && err == nil; line, ok = c.Hear() {
		err = rdb.Do(context.Background(), rdb.B().Set().Key(c.Args[0]).Value(line).Build()).Error()
		c.Say("%s", line)
	}
	return err
}

func TestWorkerThroughProxy(t *testing.T) {
	t.Parallel()
	env := New(t)
	key, link := env.Lasting("k"), env.Proxy()
	w := env.ProxiedWorker(link, "echo", key)
	w.Send("1")
	w.Expect("1")
	require.EqualValues(t, 1, env.Int("GET", key))
	require.Equal(t, 1, link.Count(proxy.Named("SET")))

	w.Pause()
	w.Send("2")
	Never(t, 200*time.Millisecond, "a paused worker answers", w.Lines())
	w.Resume()
	w.Expect("2")
	require.NoError(t, w.Wait())
}

func TestKeyWithoutTTLIsALeak(t *testing.T) {
	t.Parallel()
	env := New(t)
	env.Do("SET", env.Name("brief"), "1", "EX", "60")
	require.NoError(t, env.checkKeys())
	env.Do("SET", env.Name("stray"), "1")
	require.ErrorContains(t, env.checkKeys(), "stray")
	env.AllowKeys("stray")
	require.ErrorIs(t, env.Restart(""), errShared)
}

func TestFailoversKeepReplicatedData(t *testing.T) {
	t.Parallel()
	for _, topology := range []Topology{Sentinel, Cluster} {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			env := Private(t, Spec{Topology: topology})
			key := env.Lasting("k")
			for i, failover := range []func(string) error{env.Failover, env.CrashFailover, env.Failover} {
				old, err := env.Primary(key)
				require.NoError(t, err)
				require.NoError(t, old.Run("SET", key, strconv.Itoa(i)))
				require.NoError(t, env.Replicated(key))
				require.NoError(t, failover(key))
				require.NoError(t, env.Settle())

				promoted, err := env.Primary(key)
				require.NoError(t, err)
				require.NotSame(t, old, promoted)
				value, err := promoted.Text("GET", key)
				require.NoError(t, err)
				require.Equal(t, strconv.Itoa(i), value)
			}
		})
	}
}

func TestMigrationMovesKeys(t *testing.T) {
	t.Parallel()
	env := Private(t, Spec{Topology: Cluster})
	a, b := env.Lasting("{s}a"), env.Lasting("{s}b")
	env.Do("SET", a, "1")
	env.Do("SET", b, "2")
	m, err := env.BeginMigration(a)
	require.NoError(t, err)
	require.NoError(t, m.Move(a))
	require.ErrorContains(t, m.From.Run("GET", a), "ASK")
	require.NoError(t, m.From.Run("GET", b))
	require.NoError(t, m.Finish())
	require.ErrorContains(t, m.From.Run("GET", b), "MOVED")
	require.NoError(t, m.To.Run("GET", b))
}

func TestRestartKeepsDataOnlyIfPersistent(t *testing.T) {
	t.Parallel()
	for _, persistent := range []bool{false, true} {
		env := Private(t, Spec{Persistent: persistent})
		key := env.Lasting("k")
		env.Do("SET", key, "1")
		require.NoError(t, env.Restart(key))
		require.Equal(t, persistent, len(env.Keys()) == 1)
	}
}

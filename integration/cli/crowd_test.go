//go:build unix

package cli

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

func TestListAndTabAreCheapAmongOtherKeys(t *testing.T) {
	t.Parallel()
	const others, script = 100_000, `for i = ARGV[1] + 1, ARGV[1] + 2000 do redis.call(ARGV[2], ARGV[2] .. i, unpack(ARGV, 3)) end return 0`
	u, env := alone(t, harness.Spec{})
	u.prefix = ""
	fill := func(keys int, command ...string) {
		for made := 0; made < keys; made += 2000 {
			require.NoError(t, env.OnAll(append([]string{"EVAL", script, "0", strconv.Itoa(made)}, command...)...))
		}
	}
	fill(others, "set", "x")
	c := env.Client()
	take(t, rlock.New(c, "mutex"))
	take(t, rlock.NewSetNX(c, "setnx"))
	_, _, err := rsemaphore.New(c, "pool", 1).Acquire(t.Context(), 1)
	require.NoError(t, err)
	u.ok("latch", "set", "latch", "1", "--ttl", "1h")

	within := func(limit int, args ...string) result {
		t.Helper()
		require.NoError(t, env.ResetCalls())
		r := u.run(args...)
		calls, err := env.Calls()
		require.NoError(t, err)
		total := 0
		for _, n := range calls {
			total += n
		}
		require.Less(t, total, limit, "%q: %v", args, calls)
		require.Zero(t, r.status, r.stderr)
		return r
	}
	r := within(others/4, "list")
	require.Regexp(t, `\nlatch .*\nmutex .*\npool `, r.stdout)
	require.Contains(t, r.stderr, ": NewSetNX locks that nobody waits for may be missing")
	within(others/25, "__complete", "inspect", "")
	require.Equal(t, []string{"setnx lock"}, u.list("setn*"))
	require.Equal(t, []string{"latch latch", "mutex lock", "pool semaphore", "setnx lock"}, u.list("--all"))

	fill(30_000, "hset", "field", "x")
	r = within(others/2, "list")
	require.Regexp(t, `\nlatch (.*\n)+pool `, r.stdout)
	require.Contains(t, r.stderr, "NewSetNX locks, other locks that nobody")
}

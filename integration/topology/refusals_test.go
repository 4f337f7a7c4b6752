package topology_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/primitives"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

// alone returns one server for a test to which the topology makes no difference.
func alone(t *testing.T, settings ...string) *harness.Env {
	t.Helper()
	return harness.Private(t, harness.Spec{Topology: harness.Standalone, Settings: settings})
}

func awaitTickets(t *testing.T, env *harness.Env, name, family string, n int64) {
	t.Helper()
	harness.Eventually(t, "the waiters are queued", func() bool { return env.Int("ZCARD", keys.Stem(name)+family+"-queue") == n })
}

func TestExecOnAServerWithTooFewReplicas(t *testing.T) {
	t.Parallel()
	for _, late := range []bool{false, true} {
		t.Run(fmt.Sprint("late copy ", late), func(t *testing.T) {
			t.Parallel()
			env := alone(t)
			c, link := env.Proxied(quiet)
			mu, data := rlock.New(c, env.Name("lock")), env.Lasting("data")
			held, hold := lock(t, mu)
			exec := func() error {
				_, err := mu.Exec(held, c.Redis().B().Incr().Key(data).Build())
				return err
			}
			require.NoError(t, exec())
			require.NoError(t, env.OnAll("CONFIG", "SET", "min-replicas-to-write", "1"))
			if primaryOf(t, env, data).Run("EVAL", "return redis.call('DEL', KEYS[1])", "1", env.Name("probe")) == nil {
				t.Skip("SKIPPED: this server lets scripts past min-replicas-to-write")
			}
			if late {
				link.Once(proxy.HoldRequest, proxy.Script(), proxy.Touching(data))
			}

			err := exec()
			require.ErrorIs(t, err, rcoord.ErrUnavailable)
			require.Equal(t, late, errors.Is(err, rcoord.ErrUnknownOutcome), "a copy may still arrive: %v", err)
			require.EqualValues(t, 1, env.Int("GET", data))
			require.NoError(t, env.OnAll("CONFIG", "SET", "min-replicas-to-write", "0"))
			link.ReleaseAll()
			require.NoError(t, hold.Unlock(t.Context()))
		})
	}
}

func TestDialOnABusyServerIsAnOutage(t *testing.T) {
	t.Parallel()
	env := alone(t, "lua-time-limit 10")
	server := primaryOf(t, env, "")
	spinning := harness.Go(func() error { return server.Run("EVAL", "while true do end", "0") })
	harness.Eventually(t, "the server is busy", func() bool { return strings.Contains(fmt.Sprint(server.Run("PING")), "BUSY") })
	_, err := rcoord.Dial(env.URL())
	server.Kill()
	require.Error(t, harness.Await(t, "the script ends", spinning))

	require.ErrorIs(t, err, rcoord.ErrUnavailable)
	require.NotContains(t, strings.ToLower(err.Error()), "cach")
}

func TestCounterAcquireThatFailedTakesNothingLater(t *testing.T) {
	t.Parallel()
	env := alone(t)
	c, link := env.Proxied(quiet)
	name := env.Lasting("stock")
	mine, theirs := rsemaphore.NewCounter(c, name), rsemaphore.NewCounter(env.Client(), name)
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	failed := harness.Go(func() error { return mine.Acquire(ctx, 40) })
	awaitTickets(t, env, name, "counter", 1)

	require.NoError(t, env.OnAll("ACL", "SETUSER", "default", "-eval", "-evalsha"))
	link.ResetLog()
	giveUp()
	require.Error(t, harness.Await(t, "the acquire fails", failed))
	awaitCommand(t, link, "it tries to leave", proxy.Script(), proxy.Touching(name))
	time.Sleep(300 * time.Millisecond)
	require.NoError(t, env.OnAll("ACL", "SETUSER", "default", "+eval", "+evalsha"))

	// This wait's heartbeats keep all of the client's tickets alive.
	next := harness.Go(func() error { return mine.Acquire(t.Context(), 1) })
	harness.Never(t, 200*time.Millisecond, "an empty counter serves", next)
	require.NoError(t, theirs.Release(t.Context(), 100))
	require.NoError(t, harness.Await(t, "the next is served", next))
	awaitTickets(t, env, name, "counter", 0)
	harness.Within(t, harness.Promptly, "only one unit is taken", func() bool { return env.Int("GET", name) == 99 })
}

func TestFullServerServesEveryGoroutineThatWaits(t *testing.T) {
	t.Parallel()
	for _, p := range primitives.With(primitives.Fenced).Without(primitives.SeveralKeys) {
		t.Run(p.Name, func(t *testing.T) {
			t.Parallel()
			env := alone(t, "maxmemory-policy noeviction")
			c, link := env.Proxied(quiet)
			name := env.Name("lock")
			var waiters []<-chan error
			require.NoError(t, p.Open(env.Client(), name).Do(t.Context(), func(context.Context) error {
				for range 3 {
					waiters = append(waiters, harness.Go(func() error {
						return p.Open(c, name).Do(t.Context(), func(context.Context) error {
							time.Sleep(20 * time.Millisecond) // Longer than a client's turn.
							return nil
						})
					}))
				}
				awaitCommand(t, link, "they ask", proxy.Script())
				harness.Never(t, 1500*time.Millisecond, "a waiter returns", waiters[0])
				return env.OnAll("CONFIG", "SET", "maxmemory", "1")
			}))
			for i, done := range waiters {
				require.NoError(t, harness.Await(t, fmt.Sprint("waiter ", i, " is served"), done))
			}
		})
	}
}

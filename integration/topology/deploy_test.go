package topology_test

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rleader"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rsemaphore"
)

// campaign is an ordinary main: nothing waits for Run to return.
func campaign(child *harness.Child) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	c, err := rcoord.Dial(child.Args[0], rcoord.WithLabel(child.Args[2]))
	if err != nil {
		return err
	}
	go rleader.New(c, child.Args[1]).Run(ctx, func(ctx context.Context) error { //nolint:errcheck // As in such a main.
		child.Say("leads")
		<-ctx.Done()
		return nil
	})
	<-ctx.Done()
	return c.Shutdown(context.Background())
}

func TestNoExitOnSIGTERMLeavesItsLock(t *testing.T) {
	t.Parallel()
	const exits = 200
	env := harness.New(t)
	name := env.Name("office")
	office := rlock.New(env.Client(), name)
	status := func() rlock.Status {
		s, err := office.Status(t.Context())
		require.NoError(t, err)
		return s
	}
	leader := env.Worker("campaign", env.URL(), name, "0")
	leader.Expect("leads")
	var gaps []time.Duration
	for i := 1; i < exits; i++ {
		next := env.Worker("campaign", env.URL(), name, strconv.Itoa(i))
		harness.Eventually(t, "the next one waits", func() bool { return status().Waiters == 1 })
		began := time.Now()
		leader.Terminate()
		next.Expect("leads")
		gaps = append(gaps, time.Since(began))
		require.NoError(t, leader.Wait())
		require.Equal(t, strconv.Itoa(i), status().Label)
		leader = next
	}
	leader.Terminate()
	require.NoError(t, leader.Wait())
	require.False(t, status().Locked)
	slices.Sort(gaps)
	t.Logf("without a leader for %v at the median, %v at most", gaps[len(gaps)/2], gaps[len(gaps)-1])
}

func TestWaitsAndHoldsOutlastAPassingRefusal(t *testing.T) {
	t.Parallel()
	allowed := []string{"ACL", "SETUSER", "app", "reset", "on", ">pw", "~*", "&*", "+@all"}
	for what, change := range map[string][]string{
		"rotated password": {"ACL", "SETUSER", "app", "resetpass", ">next"},
		"missing user":     {"ACL", "DELUSER", "app"},
		"no commands":      {"ACL", "SETUSER", "app", "-@all"},
		"no keys":          {"ACL", "SETUSER", "app", "resetkeys"},
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			env := harness.Private(t, harness.Spec{Topology: harness.Standalone})
			require.NoError(t, env.OnAll(allowed...))
			app := edited(t, env.URL(), url.UserPassword("app", "pw"))
			holder, waiter := dial(t, app, quiet), dial(t, app, quiet)
			all := parkAll(t, env, holder, waiter, env.Name(""))
			office := rlock.New(holder, env.Name("office"))
			_, term := lock(t, office)
			elected := harness.Go(func() error { return rleader.New(waiter, env.Name("office")).Run(t.Context(), nothing) })
			harness.Eventually(t, "the candidate waits", func() bool {
				s, err := office.Status(t.Context())
				return err == nil && s.Waiters == 1
			})

			require.NoError(t, env.OnAll("CLIENT", "KILL", "USER", "app"))
			require.NoError(t, env.OnAll(change...))
			_ = env.OnAll("CLIENT", "KILL", "USER", "app") // It fails if there is no such user.
			harness.Never(t, 3*time.Second, "the campaign ends", elected)
			require.NoError(t, env.OnAll(allowed...))
			harness.Eventually(t, "the holder is let in again", func() bool {
				_, err := office.Status(t.Context())
				return err == nil
			})

			releaseAll(t, all)
			require.NoError(t, term.Unlock(t.Context()))
			require.NoError(t, harness.Await(t, "the candidate is elected", elected))
		})
	}
}

func TestHoldOutlastsAClusterFailoverWithSendToReplicas(t *testing.T) {
	t.Parallel()
	const lease = 6 * time.Second
	env := harness.Private(t, harness.Spec{Topology: harness.Cluster})
	env.Flavour.Replicas = true
	name := env.Name("lock")
	held, hold := lock(t, rlock.New(env.Client(quiet), name, rlock.WithWatchdogTTL(lease)))
	require.NoError(t, env.Replicated(name))
	require.NoError(t, env.Failover(name))
	harness.Never(t, lease+time.Second, "the hold ends", held.Done())
	require.NoError(t, hold.Unlock(t.Context()))
}

func TestExecDeclaresItsKeysInOneRoundTrip(t *testing.T) {
	t.Parallel()
	env := harness.New(t)
	c, link := env.Proxied()
	mu, from, to := rlock.New(c, inSlot(env, "lock")), inSlot(env, "from"), inSlot(env, "to")
	require.NoError(t, mu.Do(t.Context(), func(held context.Context) (err error) {
		for range 2 {
			link.ResetLog()
			b := c.Redis().B()
			_, failure := mu.Exec(held, b.Mset().KeyValue().KeyValue(from, "1").KeyValue(to, "2").Build(), b.Del().Key(from, to).Build())
			err = errors.Join(err, failure)
		}
		return err
	}))
	require.Zero(t, link.Count(proxy.Named("COMMAND")))
	sent := link.Commands(proxy.Touching(from))
	if !env.ShardedPubSub() { // Before Redis 7 the batch is also checked with MULTI.
		sent = link.Commands(proxy.Script(), proxy.Touching(from))
	}
	require.Len(t, sent, 1)
	declared, err := strconv.Atoi(sent[0].Args[2])
	require.NoError(t, err)
	require.Subset(t, sent[0].Args[3:3+declared], []string{from, to})
}

func TestForgottenHoldIsLoggedOnceAndKept(t *testing.T) {
	t.Parallel()
	env, log := harness.New(t), &harness.Log{}
	c := env.Client(rcoord.WithLogger(slog.New(slog.NewTextHandler(log, nil))))
	_, kept := lock(t, rlock.New(c, env.Name("kept")))
	require.NoError(t, rlock.New(c, env.Name("released")).Do(t.Context(), nothing))
	for name, take := range map[string]func(string) error{
		env.Name("lock"): func(name string) error {
			_, _, err := rlock.New(c, name).Lock(t.Context())
			return err
		},
		env.Name("permit"): func(name string) error {
			_, _, err := rsemaphore.New(c, name, 1).Acquire(t.Context(), 1)
			return err
		},
	} {
		require.NoError(t, take(name))
		harness.Eventually(t, "the hold is logged", func() bool {
			runtime.GC()
			return log.Count("key="+name) > 0
		})
		require.EqualValues(t, 1, env.Int("EXISTS", name))
	}
	runtime.GC()
	require.Equal(t, 2, log.Count("never released"))
	require.NoError(t, kept.Unlock(t.Context()))
}

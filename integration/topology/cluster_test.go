package topology_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/internal/rediserr"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rwatch"
)

func newCluster(t *testing.T) *harness.Env {
	t.Helper()
	t.Parallel()
	return harness.Private(t, harness.Spec{Topology: harness.Cluster})
}

// nameOn returns a name that node serves.
func nameOn(t *testing.T, env *harness.Env, node *harness.Node) string {
	t.Helper()
	for i := 0; ; i++ {
		if name := env.Name(fmt.Sprint("on-", i)); primaryOf(t, env, name) == node {
			return name
		}
	}
}

func TestGrantsStayWithinTheirShard(t *testing.T) {
	env := newCluster(t)
	kind, listing := "message", "CHANNELS"
	if env.ShardedPubSub() {
		kind, listing = "smessage", "SHARDCHANNELS"
	}
	holder := env.Client()
	waiter, link := env.Proxied()
	primaries, err := env.Primaries()
	require.NoError(t, err)
	require.NoError(t, env.ResetCalls())

	for _, primary := range primaries {
		name := nameOn(t, env, primary)
		_, hold := lock(t, rlock.New(holder, name))
		in := harness.Go(func() error { return rlock.New(waiter, name).Do(t.Context(), nothing) })
		harness.Eventually(t, "the waiter is queued and subscribed", func() bool {
			status, err := rlock.New(holder, name).Status(t.Context())
			require.NoError(t, err)
			return status.Waiters == 1 && slices.ContainsFunc(primaries, func(n *harness.Node) bool {
				inboxes, err := n.Strings("PUBSUB", listing, "*inbox*")
				require.NoError(t, err)
				return len(inboxes) > 0 && (n == primary || kind == "message")
			})
		})
		grant := link.Once(proxy.HoldPush, proxy.Named(kind), proxy.Touching("inbox"))
		require.NoError(t, hold.Unlock(t.Context()))
		harness.Await(t, "the grant comes as "+kind, grant.Hit())
		grant.Release()
		require.NoError(t, harness.Await(t, "the waiter is in", in))
	}

	calls, err := env.Calls()
	require.NoError(t, err)
	if env.ShardedPubSub() {
		require.GreaterOrEqual(t, calls["spublish"], len(primaries))
		require.Zero(t, calls["publish"], "nothing is sent to the whole Cluster")
	} else {
		require.GreaterOrEqual(t, calls["publish"], len(primaries))
	}
}

func TestSlotMigratesWhileWaitersComeAndGo(t *testing.T) {
	env := newCluster(t)
	name := env.Name("lock")
	var inside, holds atomic.Int64
	work := func(context.Context) error {
		defer inside.Add(-1)
		if inside.Add(1) > 1 {
			return errors.New("two holders at once")
		}
		time.Sleep(time.Millisecond)
		holds.Add(1)
		return nil
	}
	running, stop := context.WithCancel(t.Context())
	defer stop()
	var contenders errgroup.Group
	for _, open := range []func(*rcoord.Client, string, ...rlock.Option) *rlock.Mutex{rlock.New, rlock.New, rlock.NewFair} {
		c := env.Client(quiet)
		for _, wait := range []time.Duration{5 * time.Millisecond, 50 * time.Millisecond, time.Minute} {
			contenders.Go(func() error {
				for running.Err() == nil {
					err := open(c, name, rlock.WithWait(wait)).Do(t.Context(), work)
					if err != nil && !errors.Is(err, rcoord.ErrNotAcquired) && !errors.Is(err, rcoord.ErrUnavailable) {
						return err
					}
					time.Sleep(5 * time.Millisecond)
				}
				return nil
			})
		}
	}
	awaitProgress := func() {
		target := holds.Load() + 20
		harness.Eventually(t, "the lock goes on changing hands", func() bool { return holds.Load() >= target })
	}

	for range 3 {
		awaitProgress()
		migration, err := env.BeginMigration(name)
		require.NoError(t, err)
		for moved := 1; moved > 0; {
			time.Sleep(100 * time.Millisecond) // Requests meet each half-moved state.
			moved, err = migration.MoveSome(1)
			require.NoError(t, err)
		}
		require.NoError(t, migration.Finish())
	}
	awaitProgress()
	stop()
	require.NoError(t, harness.AwaitWithin(t, harness.Patience, "no waiter is stuck", harness.Go(contenders.Wait)))
	harness.Within(t, harness.Promptly, "the lock is left free", func() bool { return env.Int("EXISTS", name) == 0 })
}

func TestSlotMapIsLearntOverASlowLink(t *testing.T) {
	env := newCluster(t)
	link, key := env.Proxy(), env.Name("key")
	requests := sender.New(env.NewRedis(harness.Through(link)), sender.Config{})
	defer func() { requests.Close()() }()
	link.SetLatency(600 * time.Millisecond)
	primary := primaryOf(t, env, key).Addr()
	harness.Eventually(t, "the primary is known", func() bool { return requests.SlotMap().Primary(key) == primary })
}

// lateThenSilent answers the first request for the slot map when the second comes, and that one never.
type lateThenSilent struct {
	rueidis.Client
	asked  atomic.Int32
	second chan struct{}
}

func (c *lateThenSilent) Do(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResult {
	switch c.asked.Add(1) {
	case 1:
		<-c.second
	case 2:
		close(c.second)
		<-ctx.Done()
	}
	return c.Client.Do(ctx, cmd)
}

func TestLateSlotMapDoesNotServeANewerRefresh(t *testing.T) {
	rdb := &lateThenSilent{Client: newCluster(t).NewRedis(), second: make(chan struct{})}
	requests := sender.New(rdb, sender.Config{})
	defer func() { requests.Close()() }()
	requests.SlotMap().Refresh()
	harness.Eventually(t, "a node is asked", func() bool { return rdb.asked.Load() > 0 })
	requests.SlotMap().Refresh()
	harness.Eventually(t, "a third is asked", func() bool { return rdb.asked.Load() > 2 })
}

// Each server has its own words for this.
func TestScriptThatASlotMoveAbortsIsKnownAsSuch(t *testing.T) {
	env := newCluster(t)
	key := env.Name("key")
	require.NoError(t, primaryOf(t, env, key).Run("SET", key, "1"))
	migration, err := env.BeginMigration(key)
	require.NoError(t, err)
	fault := rediserr.Classify(migration.From.Run("EVAL", "redis.call('DEL', KEYS[1]) return redis.call('GET', KEYS[1])", "1", key))
	require.Equal(t, rediserr.Migrating, fault.Cause, "%v", fault.Err)
	require.True(t, fault.MaybeRan)
	require.NoError(t, migration.Finish())
}

func TestHoldsLastThroughAStalledMigration(t *testing.T) {
	env := newCluster(t)
	const ttl = 3 * time.Second
	c := env.Client(rcoord.WithWatchdogTTL(ttl))
	moved, stayed := inSlot(env, "moved"), inSlot(env, "stayed")
	_, first := lock(t, rlock.New(c, moved))
	_, second := lock(t, rlock.New(c, stayed))
	migration, err := env.BeginMigration(moved)
	require.NoError(t, err)
	require.NoError(t, migration.Move(moved))

	harness.Never(t, ttl+ttl/3, "the hold on the moved key is lost", first.Done())
	require.NoError(t, first.Unlock(t.Context()))
	require.NoError(t, second.Unlock(t.Context()))
	require.NoError(t, migration.Finish())
	require.Zero(t, env.Int("EXISTS", moved, stayed))
}

func TestTransactionOnAHalfMovedSlot(t *testing.T) {
	env := newCluster(t)
	c, link := env.Proxied()
	key := env.Lasting("total")
	require.NoError(t, increment(t.Context(), c, key))
	migration, err := env.BeginMigration(key)
	require.NoError(t, err)
	require.NoError(t, migration.Move(key))

	watch := link.Once(proxy.HoldRequest, proxy.Named("WATCH"))
	done := harness.Go(func() error { return increment(t.Context(), c, key) })
	harness.Await(t, "WATCH is sent", watch.Hit())
	watch.Release()
	harness.Await(t, "WATCH is redirected", watch.Answered())
	harness.Never(t, sender.Patience+time.Second, "the transaction ends during the move", done)
	require.NoError(t, migration.Finish())
	require.NoError(t, harness.Await(t, "the transaction ends", done))
	require.EqualValues(t, 2, env.Int("GET", key))
}

func TestSlowTransactionFollowsItsSlot(t *testing.T) {
	env := newCluster(t)
	c, key, runs := env.Client(), env.Lasting("total"), 0
	require.NoError(t, env.MigrateSlot(key)) // A first redirect comes before fn runs.
	_, err := rwatch.Do(t.Context(), c, []string{key}, func(_ context.Context, tx *rwatch.Tx) error {
		tx.Queue(tx.B().Incr().Key(key).Build())
		if runs++; runs > 1 {
			return nil
		}
		time.Sleep(sender.Patience) // Work that outlasts it.
		return env.MigrateSlot(key)
	})
	require.NoError(t, err)
	require.EqualValues(t, 1, env.Int("GET", key))
}

// The client cannot read the new map, so every WATCH is redirected.
func TestTransactionGivesUpOnEndlessRedirects(t *testing.T) {
	const roundTrip = 200 * time.Millisecond
	env := newCluster(t)
	c, link := env.Proxied()
	key := env.Lasting("total")
	require.NoError(t, increment(t.Context(), c, key))
	link.Always(proxy.HoldRequest, proxy.Named("CLUSTER"))
	require.NoError(t, env.MigrateSlot(key))
	link.ResetLog()
	link.SetLatency(roundTrip / 2)
	require.ErrorIs(t, increment(t.Context(), c, key), rcoord.ErrUnavailable)
	tries := link.Count(proxy.Named("UNWATCH")) // A WATCH that bounces is not counted.
	require.Positive(t, tries)
	require.LessOrEqual(t, tries, int(sender.Patience/roundTrip)+1)
}

func TestTransactionRefusesSeveralSlots(t *testing.T) {
	env := newCluster(t)
	c, mine, other := env.Client(), env.Name("{a}"), env.Name("{b}")
	for what, test := range map[string]struct {
		keys []string
		fn   func(context.Context, *rwatch.Tx)
	}{
		"watched": {[]string{mine, other}, func(context.Context, *rwatch.Tx) {}},
		"read":    {[]string{mine}, func(ctx context.Context, tx *rwatch.Tx) { tx.Read(ctx, tx.B().Get().Key(other).Build()) }},
		"queued":  {[]string{mine}, func(_ context.Context, tx *rwatch.Tx) { tx.Queue(tx.B().Incr().Key(other).Build()) }},
	} {
		_, err := rwatch.Do(t.Context(), c, test.keys, func(ctx context.Context, tx *rwatch.Tx) error {
			tx.Queue(tx.B().Incr().Key(mine).Build())
			test.fn(ctx, tx)
			return nil
		})
		require.ErrorIs(t, err, rcoord.ErrInvalid, what)
		require.ErrorContains(t, err, "hash tag", what)
		require.Empty(t, env.Keys(), what)
	}
}

// Redis has the same words for a script's key in another node's slot, and for one that a move has taken.
func TestTransactionTellsAScriptsForeignKeyFromASlotMove(t *testing.T) {
	env := newCluster(t)
	c, key, moved := env.Client(), env.Name("{a}:key"), env.Name("{a}:moved")
	env.Do("SET", key, "1", "EX", "600")
	env.Do("SET", moved, "2", "EX", "600")
	migration, err := env.BeginMigration(key)
	require.NoError(t, err)
	require.NoError(t, migration.Move(moved))
	get := func(undeclared string, failed func()) (value string, runs int, err error) {
		_, err = rwatch.Do(t.Context(), c, []string{key}, func(ctx context.Context, tx *rwatch.Tx) (err error) {
			runs++
			script := tx.B().Eval().Script("return redis.call('GET', ARGV[1])").Numkeys(1).Key(key).Arg(undeclared)
			if value, err = tx.Read(ctx, script.Build()).ToString(); err != nil && runs == 1 {
				failed()
			}
			return err
		})
		return value, runs, err
	}

	value, runs, err := get(moved, func() { require.NoError(t, migration.Finish()) })
	require.NoError(t, err)
	require.Equal(t, "2", value)
	require.Greater(t, runs, 1)

	_, runs, err = get(nameOn(t, env, migration.From), func() {})
	require.ErrorContains(t, err, "non local key")
	require.NotErrorIs(t, err, rcoord.ErrUnavailable)
	require.Equal(t, 1, runs)
}

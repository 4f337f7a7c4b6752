package topology_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rlock"
)

// The tests here that have thousands of holds are not parallel, and so have the process to themselves.

// oneConnection has all the application's commands share a connection.
func oneConnection(option *rueidis.ClientOption) { option.PipelineMultiplex = -1 }

// holdEach takes a hold on every leased primitive. Its result releases them, and fails the test for one that was lost.
func holdEach(t *testing.T, env *harness.Env, c *rcoord.Client) (releaseEach func()) {
	t.Helper()
	releases := map[string]release{}
	for _, p := range leased {
		var err error
		releases[p.Name], err = tryHold(t.Context(), p, c, env.Name(p.Name))
		require.NoError(t, err, p.Name)
	}
	return func() {
		t.Helper()
		for name, release := range releases {
			require.NoError(t, release(t.Context()), name)
		}
	}
}

// holdMany takes n locks. Its result counts those that have been lost.
func holdMany(t *testing.T, env *harness.Env, c *rcoord.Client, n int) (lost func() int) {
	t.Helper()
	holds := make([]*rlock.Hold, n)
	var group errgroup.Group
	group.SetLimit(16)
	for i := range holds {
		group.Go(func() (err error) {
			_, holds[i], err = rlock.New(c, env.Name(strconv.Itoa(i))).TryLock(context.Background())
			return err
		})
	}
	require.NoError(t, group.Wait())
	return func() (count int) {
		for _, hold := range holds {
			if hold.Err() != nil {
				count++
			}
		}
		return count
	}
}

// peak returns the most that measure gives during d.
func peak(d time.Duration, measure func() int) (most int) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		most = max(most, measure())
	}
	return most
}

func clients(t *testing.T, server *harness.Node, state string) int {
	t.Helper()
	info, err := server.Info("clients")
	require.NoError(t, err)
	n, err := strconv.Atoi(info[state+"_clients"])
	require.NoError(t, err)
	return n
}

// within returns the error of a call, and fails the test if it takes longer than limit.
func within(t *testing.T, limit time.Duration, what string, call func() error) error {
	t.Helper()
	return harness.AwaitWithin(t, limit, what, harness.Go(call))
}

func TestSlowRepliesStillRenew(t *testing.T) {
	t.Parallel()
	const lease = 7500 * time.Millisecond
	env := alone(t)
	c, link := env.Proxied(rcoord.WithWatchdogTTL(lease), quiet)
	releaseEach := holdEach(t, env, c)
	awaitCommand(t, link, "the first renewal", proxy.Script("renew"))
	link.SetLatency(850 * time.Millisecond)
	time.Sleep(lease + time.Second)
	link.Heal()
	releaseEach()
}

func TestRenewalsPassAConnectionThatFallsSilent(t *testing.T) {
	t.Parallel()
	const lease = 6 * time.Second
	env := alone(t)
	link := env.Proxy()
	rdb := env.NewRedis(harness.Through(link), oneConnection, func(option *rueidis.ClientOption) { option.AlwaysPipelining = true })
	releaseEach := holdEach(t, env, env.ClientOn(rdb, rcoord.WithWatchdogTTL(lease), quiet))
	silent := link.Once(proxy.HoldRequest, proxy.Script("renew"))
	time.Sleep(lease + time.Second)
	require.Equal(t, 1, silent.Hits())
	releaseEach()
}

func TestApplicationsBigPipelineCostsNoHold(t *testing.T) {
	t.Parallel()
	const lease = 3 * time.Second
	env := alone(t)
	link, data := env.Proxy(), env.Lasting("bulk")
	rdb := env.NewRedis(harness.Through(link), oneConnection)
	releaseEach := holdEach(t, env, env.ClientOn(rdb, rcoord.WithWatchdogTTL(lease), quiet))

	// The proxy plays a link so narrow that the pipeline takes longer than a lease.
	narrow := link.Once(proxy.HoldRequest, proxy.Touching(data))
	pipeline := make(rueidis.Commands, 1000)
	for i := range pipeline {
		pipeline[i] = rdb.B().Incr().Key(data).Build()
	}
	sent := harness.Go(func() []rueidis.RedisResult { return rdb.DoMulti(t.Context(), pipeline...) })
	harness.Await(t, "the pipeline is under way", narrow.Hit())
	time.Sleep(lease + time.Second)
	narrow.Release()
	for _, result := range harness.Await(t, "the pipeline ends", sent) {
		require.NoError(t, result.Error())
	}
	releaseEach()
}

func TestOurLimitsNeverFailTheApplicationsCommands(t *testing.T) {
	t.Parallel()
	const commands = 20
	env := alone(t)
	link, data := env.Proxy(), env.Lasting("data")
	rdb := env.NewRedis(harness.Through(link), oneConnection)
	mu := rlock.New(env.ClientOn(rdb, quiet), env.Name("lock"))
	ctx := context.Background() // With no other, rueidis's connection stays synchronous, and a deadline closes it.
	require.NoError(t, mu.Do(ctx, nothing))

	require.NoError(t, env.OnAll("CLIENT", "PAUSE", "4000", "WRITE"))
	link.ResetLog()
	ours := harness.Go(func() error { return mu.TryDo(ctx, nothing) })
	awaitCommand(t, link, "our request is under way", proxy.Script())
	var theirs errgroup.Group
	for range commands {
		theirs.Go(func() error { return rdb.Do(ctx, rdb.B().Incr().Key(data).Build()).Error() })
	}
	require.NoError(t, within(t, harness.Patience, "the application is answered", theirs.Wait))
	require.EqualValues(t, commands, env.Int("GET", data))
	if err := harness.Await(t, "our call returns", ours); err != nil {
		require.ErrorIs(t, err, rcoord.ErrUnavailable)
	}
}

func TestReplicaAckNeedsFewConnectionsAndKeepsThem(t *testing.T) {
	const holds, lease, pool = 2000, 4500 * time.Millisecond, 100
	env := harness.Private(t, harness.Spec{Topology: harness.Standalone, Replicas: 1})
	server, list := primaryOf(t, env, ""), env.Name("list")
	rdb := env.NewRedis(func(option *rueidis.ClientOption) { option.BlockingPoolSize = pool })
	lost := holdMany(t, env, env.ClientOn(rdb, acked, rcoord.WithWatchdogTTL(lease), quiet), holds)
	assert.Less(t, peak(lease*2/3, func() int { return clients(t, server, "connected") }), 40, "connections")
	require.Zero(t, lost())

	var blocked errgroup.Group
	for range pool {
		blocked.Go(func() error { return rdb.Do(t.Context(), rdb.B().Blpop().Key(list).Timeout(0).Build()).Error() })
	}
	harness.Eventually(t, "the application has what is left of the pool", func() bool { return clients(t, server, "blocked") > pool-40 })
	time.Sleep(lease + time.Second)
	assert.Zero(t, lost(), "holds lost with the pool full")
	env.Do("RPUSH", append([]string{list}, make([]string, pool)...)...)
	require.NoError(t, within(t, harness.Patience, "the application is answered", blocked.Wait))
}

// Package virtualtime has every connection stuck.
func TestCallsPassTheApplicationsFullQueue(t *testing.T) {
	t.Parallel()
	env := alone(t)
	link, data := env.Proxy(), env.Lasting("data")
	rdb := env.NewRedis(harness.Through(link), oneConnection, func(option *rueidis.ClientOption) {
		option.AlwaysPipelining, option.RingScaleEachConn = true, 3
	})
	client := env.ClientOn(rdb, quiet)
	lock(t, rlock.New(env.Client(), env.Name("theirs")))
	_, hold := lock(t, rlock.New(client, env.Name("ours")))

	stuck := link.Always(proxy.HoldRequest, proxy.Named("INCR"))
	var application sync.WaitGroup
	defer application.Wait()
	defer stuck.Release()
	for range 64 {
		application.Go(func() { rdb.Do(context.Background(), rdb.B().Incr().Key(data).Build()) })
	}
	harness.Eventually(t, "the queue is full", func() bool { return link.Count(proxy.Named("INCR")) >= 1<<3-1 })

	const wait = 500 * time.Millisecond
	require.ErrorIs(t, within(t, wait+time.Second, "the wait ends", func() error {
		return rlock.New(client, env.Name("theirs"), rlock.WithWait(wait)).Do(context.Background(), nothing)
	}), rcoord.ErrNotAcquired)
	require.NoError(t, within(t, 4*time.Second, "Unlock returns", func() error { return hold.Unlock(context.Background()) }))
}

func TestAllOfThousandsOfNamesHasShortErrors(t *testing.T) {
	const names, limit = 4000, 1000
	env := alone(t)
	c := env.Client(quiet)
	members := make([]*rlock.Mutex, names)
	for i := range members {
		members[i] = rlock.New(c, env.Name(fmt.Sprintf("%04d", i)), rlock.WithFixedTTL(time.Minute))
	}
	all := rlock.All(members...)
	brief := func(call string, err, want error) {
		t.Helper()
		require.ErrorIs(t, err, want, call)
		if len(err.Error()) >= limit {
			t.Errorf("the error of %s has %d bytes: %.200s", call, len(err.Error()), err)
		}
	}

	_, rival := lock(t, rlock.New(env.Client(), env.Name("0010")))
	err := all.TryDo(t.Context(), nothing)
	brief("TryDo", err, rcoord.ErrNotAcquired)
	require.ErrorContains(t, err, env.Name("0010"))
	require.NoError(t, rival.Unlock(t.Context()))

	_, hold, err := all.Lock(t.Context())
	require.NoError(t, err)
	require.NoError(t, env.OnAll("FLUSHALL"))
	brief("Extend", hold.Extend(t.Context(), time.Hour), rcoord.ErrLost)
	brief("Unlock", hold.Unlock(t.Context()), rcoord.ErrLost)
}

// lineCounter counts a logger's lines.
type lineCounter struct{ atomic.Int64 }

func (c *lineCounter) Write(line []byte) (int, error) {
	c.Add(1)
	return len(line), nil
}

func TestStallCostsFewGoroutinesAndLogLines(t *testing.T) {
	const holds = 2000
	for name, c := range map[string]struct {
		lease, stall, after time.Duration
		lost                int
	}{
		"within the lease": {lease: 7500 * time.Millisecond, stall: 4500 * time.Millisecond, after: 3500 * time.Millisecond},
		"beyond it":        {lease: 3 * time.Second, stall: 3500 * time.Millisecond, after: 500 * time.Millisecond, lost: holds},
	} {
		t.Run(name, func(t *testing.T) {
			env := alone(t)
			server := primaryOf(t, env, "")
			var lines lineCounter
			before := runtime.NumGoroutine()
			lost := holdMany(t, env, env.Client(rcoord.WithWatchdogTTL(c.lease), rcoord.WithLogger(slog.New(slog.NewTextHandler(&lines, nil)))), holds)
			require.NoError(t, server.Pause())
			goroutines := peak(c.stall, runtime.NumGoroutine)
			require.NoError(t, server.Resume())
			goroutines = max(goroutines, peak(c.after, runtime.NumGoroutine))

			assert.Equal(t, c.lost, lost(), "holds lost")
			assert.Less(t, goroutines-before, 500, "goroutines")
			if c.lost > 0 {
				assert.Positive(t, lines.Load(), "a loss is logged")
			}
			assert.Less(t, lines.Load(), int64(20), "log lines")
		})
	}
}

func TestOneReleaseLetsThousandsOfReadersInTogether(t *testing.T) {
	const readers = 2000
	env := alone(t)
	name := env.Name("lock")
	_, writer := lock(t, rlock.New(env.Client(), name))
	rw := rlock.NewRW(env.Client(quiet), name)
	var group errgroup.Group
	for range readers {
		group.Go(func() error {
			_, _, err := rw.RLock(t.Context())
			return err
		})
	}
	awaitTickets(t, env, name, "lock", readers)
	require.NoError(t, writer.Unlock(t.Context()))
	require.NoError(t, within(t, harness.Patience, "the readers are in", group.Wait))
	status, err := rw.Status(t.Context())
	require.NoError(t, err)
	require.Equal(t, readers, status.Readers)
}

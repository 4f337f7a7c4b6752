package toolkit_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/rwatch"
)

type txFunc = func(context.Context, *rwatch.Tx) error

// increment reads a number and writes the next, and counts its attempts.
func increment(key string, attempts *atomic.Int64) txFunc {
	return func(ctx context.Context, tx *rwatch.Tx) error {
		attempts.Add(1)
		n, err := tx.Read(ctx, command(tx.B(), "GET", key)).AsInt64()
		if err != nil && !rueidis.IsRedisNil(err) {
			return err
		}
		tx.Queue(command(tx.B(), "SET", key, strconv.FormatInt(n+1, 10)))
		return nil
	}
}

func TestTransactionsLoseNoUpdateAndTakeTurnsWithinAClient(t *testing.T) {
	t.Parallel()
	for _, clients := range []int{1, 3} {
		l := newLab(t)
		key := l.Lasting("n")
		var attempts atomic.Int64
		var group errgroup.Group
		for range clients {
			c := l.Client()
			for range 40 {
				group.Go(func() error { return errOf(rwatch.Do(l.ctx, c, []string{key}, increment(key, &attempts))) })
			}
		}
		require.NoError(t, group.Wait())
		require.EqualValues(t, 40*clients, l.Int("GET", key))
		if clients == 1 {
			require.EqualValues(t, 40, attempts.Load())
		}
	}
}

func TestTransactionIsRetriedUpToItsLimit(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c, key, log := l.Client(), l.Lasting("{s}n"), l.Lasting("{s}log")
	run := func(conflicts int) (attempts int, replies []rueidis.RedisMessage, err error) {
		push := command(c.Redis().B(), "RPUSH", log, "x") // Built once, queued in every attempt.
		replies, err = rwatch.Do(l.ctx, c, []string{key}, func(_ context.Context, tx *rwatch.Tx) error {
			if attempts++; attempts <= conflicts {
				l.Do("INCR", key)
			}
			tx.Queue(push)
			return nil
		}, rwatch.WithMaxAttempts(3))
		return attempts, replies, err
	}
	attempts, _, err := run(3)
	require.ErrorIs(t, err, rwatch.ErrConflict)
	require.Equal(t, 3, attempts)
	require.False(t, l.exists(log))

	attempts, replies, err := run(2)
	require.NoError(t, err)
	require.Equal(t, 3, attempts)
	require.Len(t, replies, 1)
	require.EqualValues(t, 1, must(replies[0].AsInt64())(t))
}

func TestTransactionSurfacesAnErrorInsideExec(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	key := l.Lasting("n")
	replies, err := rwatch.Do(l.ctx, l.Client(), []string{key}, func(_ context.Context, tx *rwatch.Tx) error {
		tx.Queue(command(tx.B(), "GET", key), command(tx.B(), "INCR", key), command(tx.B(), "RPUSH", key, "x"), command(tx.B(), "INCR", key))
		return nil
	})
	require.ErrorContains(t, err, "command 2 failed")
	require.ErrorContains(t, err, "WRONGTYPE")
	require.Len(t, replies, 4)
	require.EqualValues(t, 2, l.Int("GET", key))
}

// The pool has one connection, so whatever an exit left on it meets the pool's next user.
func TestTransactionGivesItsConnectionBackClean(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name  string
		exit  func(tx *rwatch.Tx, key string, cancel func()) error
		check func(t *testing.T, err error)
	}{
		{"error", func(tx *rwatch.Tx, key string, _ func()) error {
			tx.Queue(command(tx.B(), "INCR", key))
			return errOwn
		}, func(t *testing.T, err error) { require.Equal(t, errOwn, err) }},
		{"panic", func(tx *rwatch.Tx, key string, _ func()) error {
			tx.Queue(command(tx.B(), "INCR", key))
			panic("boom")
		}, func(t *testing.T, err error) { require.ErrorIs(t, err, errOwn) }},
		{"cancel", func(tx *rwatch.Tx, key string, cancel func()) error {
			tx.Queue(command(tx.B(), "INCR", key))
			cancel()
			return nil
		}, func(t *testing.T, err error) {
			require.ErrorIs(t, err, context.Canceled)
			require.NotErrorIs(t, err, rcoord.ErrUnknownOutcome)
		}},
		{"nothing queued", func(*rwatch.Tx, string, func()) error { return nil }, func(t *testing.T, err error) { require.NoError(t, err) }},
		{"refused while queueing", func(tx *rwatch.Tx, key string, _ func()) error {
			tx.Queue(command(tx.B(), "INCR", key), command(tx.B(), "INCR", key, "too", "many"))
			return nil
		}, func(t *testing.T, err error) { require.ErrorContains(t, err, "wrong number of arguments") }},
		{"its own MULTI", func(tx *rwatch.Tx, key string, _ func()) error {
			tx.Queue(command(tx.B(), "INCR", key), tx.B().Multi().Build())
			return nil
		}, func(t *testing.T, err error) { requireInvalid(t, err, "MULTI") }},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			key, other := l.Lasting("{s}n"), l.Lasting("{s}other")
			c := l.ClientOn(l.NewRedis(func(option *rueidis.ClientOption) { option.BlockingPoolSize = 1 }))
			ctx, cancel := context.WithCancel(l.ctx)
			defer cancel()
			tc.check(t, func() (err error) {
				defer func() {
					if recover() == "boom" {
						err = errOwn
					}
				}()
				return errOf(rwatch.Do(ctx, c, []string{key}, func(_ context.Context, tx *rwatch.Tx) error { return tc.exit(tx, key, cancel) }))
			}())
			require.False(t, l.exists(key))

			require.NoError(t, harness.Await(t, "the pool's next user commits", harness.Go(func() error {
				return c.Redis().Dedicated(func(conn rueidis.DedicatedClient) error {
					if err := conn.Do(l.ctx, command(conn.B(), "INCR", key)).Error(); err != nil {
						return err
					}
					return conn.DoMulti(l.ctx, conn.B().Multi().Build(), command(conn.B(), "INCR", other), conn.B().Exec().Build())[2].Error()
				})
			})))
			must(rwatch.Do(l.ctx, c, []string{key}, increment(key, new(atomic.Int64))))(t)
			require.EqualValues(t, 2, l.Int("GET", key))
		})
	}
}

func TestTransactionCancelledDuringAReadWritesNothing(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c, link := l.Proxied()
	key := l.Lasting("n")
	held := link.Once(proxy.HoldReply, proxy.Named("GET"), proxy.Touching(key))
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	pending := harness.Go(func() error { return errOf(rwatch.Do(ctx, c, []string{key}, increment(key, new(atomic.Int64)))) })
	harness.Await(t, "the read is sent", held.Hit())
	cancel()
	require.ErrorIs(t, harness.Await(t, "Do returns", pending), context.Canceled)
	held.Release()
	must(rwatch.Do(l.ctx, c, []string{key}, increment(key, new(atomic.Int64))))(t)
	require.EqualValues(t, 1, l.Int("GET", key))
}

func TestTxIsOfNoUseAfterItsFunction(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	key := l.Name("n")
	var kept *rwatch.Tx
	must(rwatch.Do(l.ctx, l.Client(), []string{key}, func(_ context.Context, tx *rwatch.Tx) error {
		kept = tx
		return nil
	}))(t)
	requireInvalid(t, kept.Read(l.ctx, command(kept.B(), "INCR", key)).Error(), "after its function")
	require.False(t, l.exists(key))
}

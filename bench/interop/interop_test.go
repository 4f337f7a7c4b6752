// Package interop_test runs rlock.NewSetNX beside the real redsync and bsm/redislock. It is in
// this module so that they stay out of the library's go.mod.
package interop_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/contest"
	"github.com/rcoord/rcoord/internal/support/localredis"
	"github.com/rcoord/rcoord/rlock"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	name  = "lock"
	lease = 30 * time.Second
)

// errBusy stands for the errors with which a peer also gives up among its own kind.
var errBusy = errors.New("the peer found the lock busy")

// peer runs fn under another library's lock. Unless patient, it tries once.
type peer func(ctx context.Context, rdb *redis.Client, patient bool, fn func(context.Context) error) error

var peers = map[string]peer{"redsync": withRedsync, "redislock": withRedislock}

// withRedsync keeps redsync's retry delay, which is 50 to 250 ms.
func withRedsync(ctx context.Context, rdb *redis.Client, patient bool, fn func(context.Context) error) error {
	m := redsync.New(goredis.NewPool(rdb)).NewMutex(name, redsync.WithExpiry(lease))
	lock := m.TryLockContext
	if patient {
		lock = m.LockContext
	}
	if err := lock(ctx); err != nil {
		if _, taken := errors.AsType[*redsync.ErrTaken](err); taken {
			return errBusy
		}
		return err
	}
	err := fn(ctx)
	_, unlockErr := m.UnlockContext(ctx)
	return errors.Join(err, unlockErr)
}

func withRedislock(ctx context.Context, rdb *redis.Client, patient bool, fn func(context.Context) error) error {
	var options redislock.Options
	if patient {
		options.RetryStrategy = redislock.LinearBackoff(100 * time.Millisecond)
	}
	lock, err := redislock.Obtain(ctx, rdb, name, lease, &options)
	if errors.Is(err, redislock.ErrNotObtained) && ctx.Err() == nil {
		return errBusy
	} else if err != nil {
		return err
	}
	return errors.Join(fn(ctx), lock.Release(ctx))
}

// service is one that has go-redis already, and adds rcoord through Dial.
type service struct {
	rdb    *redis.Client
	client *rcoord.Client
}

func startServices(t *testing.T) [2]service {
	if testing.Short() {
		t.Skip("SKIPPED: this test needs a server, and -short is set")
	}
	server, err := localredis.Start(localredis.Config{})
	require.NoError(t, err)
	t.Cleanup(server.Close)
	var services [2]service
	for i := range services {
		client, err := rcoord.Dial(server.URL())
		require.NoError(t, err)
		rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
		t.Cleanup(func() { require.NoError(t, errors.Join(client.Close(), rdb.Close())) })
		services[i] = service{rdb, client}
	}
	return services
}

func nothing(context.Context) error { return nil }

func TestExclusion(t *testing.T) {
	for title, theirs := range peers {
		t.Run(title, func(t *testing.T) {
			s := startServices(t)[0]
			m := rlock.NewSetNX(s.client, name)
			require.NoError(t, theirs(t.Context(), s.rdb, false, func(ctx context.Context) error {
				require.ErrorIs(t, m.TryDo(ctx, nothing), rlock.ErrNotAcquired)
				require.ErrorIs(t, rlock.New(s.client, name).TryDo(ctx, nothing), rlock.ErrNotAcquired)
				return nil
			}))
			require.NoError(t, m.TryDo(t.Context(), func(ctx context.Context) error {
				require.ErrorIs(t, theirs(ctx, s.rdb, false, nothing), errBusy)
				return nil
			}))
			require.NoError(t, theirs(t.Context(), s.rdb, false, nothing))
		})
	}
}

func TestRedislockCannotReadTheHashOfNew(t *testing.T) {
	s := startServices(t)[0]
	require.NoError(t, rlock.New(s.client, name).Do(t.Context(), func(ctx context.Context) error {
		require.ErrorContains(t, withRedislock(ctx, s.rdb, false, nothing), "WRONGTYPE")
		return nil
	}))
}

func TestSharedCounter(t *testing.T) {
	subtests := map[string]func(*testing.T){}
	for title, theirs := range peers {
		subtests[title] = func(t *testing.T) {
			services := startServices(t)
			contest.Run(t, services[0].client.Redis(), "counter", func(i int) contest.Worker {
				c := services[i%2].client
				return contest.Under(rlock.NewSetNX(c, name).Do, c.Redis())
			}, func(i int) contest.Worker {
				s := services[i%2]
				return contest.Under(func(ctx context.Context, fn func(context.Context) error) error {
					for {
						if err := theirs(ctx, s.rdb, true, fn); !errors.Is(err, errBusy) {
							return err
						}
					}
				}, s.client.Redis())
			})
		}
	}
	contest.Together(t, subtests)
}

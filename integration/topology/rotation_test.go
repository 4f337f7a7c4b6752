package topology_test

import (
	"context"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rcountdown"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/ronce"
	"github.com/rcoord/rcoord/rsemaphore"
	"github.com/rcoord/rcoord/rwatch"
)

// fullRights creates the user app, or makes it good again.
var fullRights = []string{"ACL", "SETUSER", "app", "reset", "on", ">pw", "~*", "&*", "+@all"}

// withUser starts a server that has that user, with more rules, and returns a URL for the user.
func withUser(t *testing.T, more ...string) (*harness.Env, string) {
	t.Helper()
	env := harness.Private(t, harness.Spec{Topology: harness.Standalone})
	require.NoError(t, env.OnAll(slices.Concat(fullRights, more)...))
	return env, edited(t, env.URL(), url.UserPassword("app", "pw"))
}

// rotateUnder lets the client's password work once, and then changes it.
func rotateUnder(t *testing.T, env *harness.Env, c *rcoord.Client) {
	t.Helper()
	require.NoError(t, rlock.New(c, env.Name("before")).Do(t.Context(), nothing))
	require.NoError(t, env.OnAll("ACL", "SETUSER", "app", "resetpass", ">next"))
	require.NoError(t, env.OnAll("CLIENT", "KILL", "USER", "app"))
}

// Cached reads, transactions and subscriptions do not travel as scripts do.
func TestEveryCallTakesARotatedPasswordForAnOutage(t *testing.T) {
	t.Parallel()
	env, asUser := withUser(t)
	c, name := dial(t, asUser, quiet), env.Name("name")
	topic := pubsub.New(c, name)
	sub, err := topic.Subscribe(t.Context())
	require.NoError(t, err)
	rotateUnder(t, env, c)

	calls := map[string]func(context.Context) error{
		"lock":         func(ctx context.Context) error { return rlock.New(c, name).Do(ctx, nothing) },
		"cached lock":  func(ctx context.Context) error { return failure(rlock.New(c, name).CachedLocked(ctx)) },
		"cached units": func(ctx context.Context) error { return failure(rsemaphore.New(c, name, 1).CachedAvailable(ctx)) },
		"cached count": func(ctx context.Context) error { return failure(rcountdown.New(c, name).CachedCount(ctx)) },
		"latch":        rcountdown.New(c, name).Wait,
		"subscribe":    func(ctx context.Context) error { return failure(topic.Subscribe(ctx)) },
		"publish":      func(ctx context.Context) error { return failure(topic.Publish(ctx, "x")) },
		"once": func(ctx context.Context) error {
			return failure(ronce.New[int](c, name, time.Second).Do(ctx, "k", func(context.Context) (int, error) { return 1, nil }))
		},
		"transaction": func(ctx context.Context) error {
			return failure(rwatch.Do(ctx, c, []string{name}, func(context.Context, *rwatch.Tx) error { return nil }))
		},
	}
	// The first round may only find that its connections are gone.
	for range 2 {
		outcomes := map[string]<-chan error{}
		for what, call := range calls {
			outcomes[what] = harness.Go(func() error { return call(t.Context()) })
		}
		for what, outcome := range outcomes {
			assert.ErrorIs(t, harness.Await(t, what, outcome), rcoord.ErrUnavailable, what)
		}
	}

	require.NoError(t, env.OnAll(fullRights...))
	_, err = sub.Next(t.Context())
	require.ErrorIs(t, err, pubsub.ErrGap, "the subscription goes on")
	require.NoError(t, sub.Close())
}

func TestTransactionsOnOneKeyFailTogetherOnARotatedPassword(t *testing.T) {
	t.Parallel()
	const callers = 100
	env, _ := withUser(t)
	option, err := rueidis.ParseURL(env.URL())
	require.NoError(t, err)
	var logins atomic.Int64
	option.AuthCredentialsFn = func(rueidis.AuthCredentialsContext) (rueidis.AuthCredentials, error) {
		logins.Add(1)
		time.Sleep(50 * time.Millisecond) // A slow vault, so that the callers line up.
		return rueidis.AuthCredentials{Username: "app", Password: "pw"}, nil
	}
	c, err := rcoord.Open(option, quiet)
	require.NoError(t, err)
	defer func() { require.NoError(t, c.Close()) }()
	name := env.Name("name")
	rotateUnder(t, env, c)

	outcomes := make([]<-chan error, callers)
	for i := range outcomes {
		outcomes[i] = harness.Go(func() error {
			return failure(rwatch.Do(t.Context(), c, []string{name}, func(context.Context, *rwatch.Tx) error { return nil }))
		})
	}
	for _, outcome := range outcomes {
		require.ErrorIs(t, harness.Await(t, "the transaction fails", outcome), rcoord.ErrUnavailable)
	}
	require.Less(t, logins.Load(), int64(callers))
}

// The user may not run the transaction's own command. No wait cures that, so a caller that
// retries on ErrUnavailable would never return.
func TestForbiddenCommandInATransactionIsNoOutage(t *testing.T) {
	t.Parallel()
	env, asUser := withUser(t, "-sort")
	c, name := dial(t, asUser, quiet), env.Name("name")
	require.NoError(t, rlock.New(c, name).Do(t.Context(), nothing))
	for what, fn := range map[string]func(context.Context, *rwatch.Tx) error{
		"queued": func(_ context.Context, tx *rwatch.Tx) error {
			tx.Queue(tx.B().Sort().Key(name).Store(name).Build())
			return nil
		},
		"read": func(ctx context.Context, tx *rwatch.Tx) error {
			return tx.Read(ctx, tx.B().Sort().Key(name).Build()).Error()
		},
	} {
		_, err := rwatch.Do(t.Context(), c, []string{name}, fn)
		assert.ErrorContains(t, err, "NOPERM", what)
		assert.NotErrorIs(t, err, rcoord.ErrUnavailable, what)
	}
}

func failure[T any](_ T, err error) error { return err }

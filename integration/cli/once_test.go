//go:build unix

package cli

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/ronce"
)

func TestUnlockFreesAKeyWhoseFunctionHangs(t *testing.T) {
	t.Parallel()
	u, env := newUser(t)
	// With this lease, nothing but the command can let the waiter in.
	prices := ronce.New[string](env.Client(rcoord.WithLabel("app")), env.Prefix, time.Hour, ronce.WithWatchdogTTL(time.Hour))
	fresh := func(context.Context) (string, error) { return "fresh", nil }
	_, err := prices.Do(t.Context(), "price", func(context.Context) (string, error) {
		waiter := harness.Go(func() string {
			price, _ := prices.Do(t.Context(), "price", fresh)
			return price
		})
		u.awaitWaiters("price", 1)
		require.Contains(t, u.ok("unlock", "--force", "price"), `unlocked "price", last seen held by app`)
		require.Equal(t, "fresh", harness.Await(t, "the waiter runs", waiter))
		return "too late", nil
	})
	require.ErrorIs(t, err, ronce.ErrLost)

	refused := u.run("unlock", "--force", "price")
	require.NotZero(t, refused.status)
	require.Contains(t, refused.stderr, "the key holds a result")
	price, err := prices.Do(t.Context(), "price", func(context.Context) (string, error) { return "a third run", nil })
	require.NoError(t, err)
	require.Equal(t, "fresh", price)
}

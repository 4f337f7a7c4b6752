package interop_test

import (
	"context"
	"testing"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisotel"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/support/localredis"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rlock"
	"github.com/rcoord/rcoord/rwatch"
)

// rueidisotel is tested here because it would raise OpenTelemetry for all who import rcoord.
func TestBehindRueidisotel(t *testing.T) {
	server, err := localredis.Start(localredis.Config{})
	require.NoError(t, err)
	t.Cleanup(server.Close)
	rdb, err := rueidisotel.NewClient(rueidis.ClientOption{InitAddress: []string{server.Addr()}})
	require.NoError(t, err)
	t.Cleanup(rdb.Close)

	const clients, rounds = 3, 20
	var c *rcoord.Client
	group, ctx := errgroup.WithContext(t.Context())
	for range clients {
		own, err := rcoord.New(rdb)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, own.Close()) })
		c = own
		for range rounds {
			group.Go(func() error {
				return rlock.New(own, name).Do(ctx, func(ctx context.Context) error {
					// With one attempt, a second holder would be a conflict.
					_, err := rwatch.Do(ctx, own, []string{"n"}, func(_ context.Context, tx *rwatch.Tx) error {
						tx.Queue(rdb.B().Incr().Key("n").Build())
						return nil
					}, rwatch.WithMaxAttempts(1))
					return err
				})
			})
		}
	}
	require.NoError(t, group.Wait())
	n, err := rdb.Do(t.Context(), rdb.B().Get().Key("n").Build()).AsInt64()
	require.NoError(t, err)
	require.EqualValues(t, clients*rounds, n)

	topic := pubsub.New(c, "news")
	sub, err := topic.Subscribe(t.Context())
	require.NoError(t, err)
	heard, err := topic.Publish(t.Context(), "hello")
	require.NoError(t, err)
	require.EqualValues(t, 1, heard)
	require.NoError(t, sub.Close())
}

package topology_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/proxy"
	"github.com/rcoord/rcoord/internal/keys"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/pubsub"
	"github.com/rcoord/rcoord/rlock"
)

// Redis starts a script in a half-moved slot if it has every key that the script declares, and then
// aborts it when it uses a key that it has deleted.
func TestExecIsNotAbortedByASlotMove(t *testing.T) {
	t.Parallel()
	env := harness.Private(t, harness.Spec{Topology: harness.Cluster})
	c, link := env.Proxied()
	b := c.Redis().B()
	for _, where := range []string{"leaving", "arrived"} {
		name, list, runs := env.Name("{"+where+"}lock"), env.Lasting("{"+where+"}list"), env.Lasting("{"+where+"}runs")
		mu := rlock.New(c, name)
		held, hold := lock(t, mu)
		replace := func(item string) error {
			_, err := mu.Exec(held, b.Del().Key(list).Build(), b.Rpush().Key(list).Element(item).Build(), b.Incr().Key(runs).Build())
			return err
		}
		require.NoError(t, replace("old"))
		for _, role := range []string{"lock-queue", "lock-alive", "lock-marks"} {
			env.Do("ZADD", keys.Stem(name)+role, "0", "filler")
			env.Do("EXPIRE", keys.Stem(name)+role, "60")
		}

		move, err := env.BeginMigration(name)
		require.NoError(t, err)
		patience := 100 * time.Millisecond
		if where == "arrived" {
			_, err = move.MoveSome(100)
			require.NoError(t, err)
			patience = sender.Limit // Longer than other calls wait.
		}
		link.ResetLog()
		result := harness.Go(func() error { return replace("new") })
		awaitCommand(t, link, "the batch is sent", proxy.Script("exec"))
		harness.Never(t, patience, "Exec returns during the move", result)
		require.NoError(t, move.Finish())
		require.NoError(t, harness.Await(t, "Exec returns", result))

		items, err := env.Do("LRANGE", list, "0", "-1").AsStrSlice()
		require.NoError(t, err)
		require.Equal(t, []string{"new"}, items)
		require.EqualValues(t, 2, env.Int("GET", runs))
		env.Do("DEL", keys.Stem(name)+"lock-queue")
		require.NoError(t, hold.Unlock(t.Context()))
	}
}

func TestKeyEventsOnAClusterAreHeardWholeOrRefused(t *testing.T) {
	t.Parallel()
	env := harness.Private(t, harness.Spec{Topology: harness.Cluster})
	require.NoError(t, env.OnAll("CONFIG", "SET", "notify-keyspace-events", "KEA"))
	c := env.Client()
	for _, pattern := range []string{"__keyspace@0__:*", "__keyevent@0__:expired", "__key*__:*", "__keyspace@0__:*{a}", "__keyspace@0__:{*}"} {
		_, err := pubsub.NewPattern(c, pattern).Subscribe(t.Context())
		require.ErrorIs(t, err, rcoord.ErrInvalid, pattern)
	}
	for _, tag := range []string{"{a}", "{b}", "{c}"} {
		sub, err := pubsub.NewPattern(c, "__keyspace@0__:"+env.Name(tag)+"*").Subscribe(t.Context())
		require.NoError(t, err)
		env.Do("SET", env.Lasting(tag+"key"), "value")
		heard := harness.Go(func() error {
			_, err := sub.Next(t.Context())
			return err
		})
		require.NoError(t, harness.Await(t, "the event arrives", heard))
		require.NoError(t, sub.Close())
	}
}

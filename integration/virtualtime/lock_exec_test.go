package virtualtime_test

import (
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/virtual"
	"github.com/rcoord/rcoord/rlock"
)

func increment(c *client, key string) rueidis.Completed { return c.Redis().B().Incr().Key(key).Build() }

// The virtual server describes its commands as Redis 6.2 does, so a batch is first checked with MULTI.
func TestExecsCheckGetsPastASilentConnectionAndFailsWithin4sInAnOutage(t *testing.T) {
	bubbles(t, outages, func(w *world, o outage) {
		c := w.client()
		mu := rlock.New(c.Client, name)
		held, _ := w.holdOf(mu.Lock)
		exec := func() error { return errorOf(mu.Exec(held, increment(c, "data"), increment(c, "data"))) }
		check := c.Trap(virtual.HoldRequest, func(args []string) bool { return args[0] == "MULTI" })
		require.NoError(w, w.returns(time.Second+settled, start(exec)))
		w.within(0, "the first check was held up", check.Sprung())

		end := w.begin(o, c)
		err := w.returns(4*time.Second, start(exec))
		require.ErrorIs(w, err, rcoord.ErrUnavailable)
		require.NotErrorIs(w, err, rcoord.ErrUnknownOutcome)
		end()
		time.Sleep(time.Second)
		require.Equal(w, "2", w.text("data"))
	})
}

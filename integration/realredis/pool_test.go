package realredis_test

import (
	"context"
	"testing"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
)

// starved returns a client whose rueidis client has no dedicated connection to spare.
func (f *fixture) starved() *rcoord.Client {
	f.t.Helper()
	rdb := f.NewRedis(func(option *rueidis.ClientOption) { option.BlockingPoolSize = 1 })
	nodes := rdb.Nodes()
	if f.Topology != harness.Cluster {
		nodes = map[string]rueidis.Client{"primary": rdb}
	}
	c := f.clientOn(rdb)
	for _, node := range nodes {
		conn, release := node.Dedicate()
		f.t.Cleanup(release)
		require.NoError(f.t, conn.Do(f.ctx, conn.B().Ping().Build()).Error())
	}
	return c
}

func TestWaitsWithThePoolExhausted(t *testing.T) {
	t.Parallel()
	each(t, waiting, func(t *testing.T, f *fixture) {
		reopen := f.shut(f.client())
		b := f.starved()
		require.ErrorIs(t, endsOnTime(t, func() <-chan error { return f.pass(timeout(t, limit), b) }), context.DeadlineExceeded)

		pending := f.pass(f.ctx, b)
		harness.Never(t, moment, "the wait ends", pending)
		reopen()
		f.passed(pending)
	})
}

func TestDeadlinesHoldWithThePoolExhausted(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, call := range []func(context.Context, *rcoord.Client) <-chan error{f.transact, f.trySubscribe} {
		a := f.starved() // Anew: on a Cluster, rueidis's pool grows by one for each wait that is given up.
		requireOnly(t, endsOnTime(t, func() <-chan error { return call(timeout(t, limit), a) }), rcoord.ErrUnavailable, context.DeadlineExceeded)
	}
}

package realredis_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/pubsub"
)

// channels counts the channels with the fixture's prefix that have a subscriber.
func (f *fixture) channels() (n int) {
	f.t.Helper()
	kinds := []string{"CHANNELS"}
	if f.ShardedPubSub() {
		kinds = append(kinds, "SHARDCHANNELS")
	}
	primaries, err := f.Primaries()
	require.NoError(f.t, err)
	for _, node := range primaries {
		for _, kind := range kinds {
			names, err := node.Strings("PUBSUB", kind, "*"+f.Prefix+"*")
			require.NoError(f.t, err)
			n += len(names)
		}
	}
	return n
}

func unlessDeadline(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	return err
}

func TestChurnLeavesEveryNameWorking(t *testing.T) {
	const names, goroutines, rounds = 50, 200, 4
	f := newFixture(t)
	a := f.client()
	b, link := f.proxied(rcoord.WithKeyPrefix(f.Prefix)) // which puts the prefix into its inbox too
	var fixtures []*fixture
	var reopens []func()
	for i := range names {
		one := f.on(waiting[i%len(waiting)], f.Name(strconv.Itoa(i)+"."))
		fixtures, reopens = append(fixtures, one), append(reopens, one.shut(a))
	}
	unprefixed := func(one *fixture) string { return one.name[len(f.Prefix):] }

	var churn errgroup.Group
	for g := range goroutines {
		churn.Go(func() error {
			for round := range rounds {
				one := fixtures[(g+round*7)%names]
				ctx, cancel := context.WithTimeout(f.ctx, rand.N(100*time.Millisecond))
				sub, err := pubsub.New(b, unprefixed(one)).Subscribe(ctx)
				if err == nil {
					err = errors.Join(one.p.Open(b, unprefixed(one)).Do(ctx, func(context.Context) error { return errWork }), sub.Close())
				}
				if cancel(); unlessDeadline(err) != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, churn.Wait())
	for _, one := range fixtures {
		harness.Eventually(t, "the tickets have gone", func() bool { return one.tickets() == 0 })
	}

	var waits []<-chan error
	for _, one := range fixtures {
		waits = append(waits, harness.Go(func() error { return one.p.Open(b, unprefixed(one)).Do(f.ctx, nothing) }))
	}
	for _, one := range fixtures {
		one.awaitWaiters(1)
	}
	// Each node has rueidis's own shared connections, and one for each of the client's hubs.
	require.LessOrEqual(t, link.Conns(), 7*len(f.Nodes())+len(f.Sentinels()), "connections with a waiter on every name")
	for i, one := range fixtures {
		reopens[i]()
		one.passed(waits[i])
	}
	allowed := map[harness.Topology]int{harness.Standalone: 1, harness.Sentinel: 3, harness.Cluster: names}[f.Topology]
	harness.Within(t, harness.Promptly, "only the client's own channels remain", func() bool { return f.channels() <= allowed })
}

package virtualtime_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/rsemaphore"
	"github.com/rcoord/rcoord/rwatch"
)

var writeKinds = []string{"Add", "commit"}

// write adds one to a key, with a Counter or in a transaction.
func (w *world) write(c *client, kind, key string) error {
	if kind == "Add" {
		return rsemaphore.NewCounter(c.Client, key).Add(w.ctx, 1)
	}
	_, err := rwatch.Do(w.ctx, c.Client, []string{key}, func(_ context.Context, tx *rwatch.Tx) error {
		tx.Queue(tx.B().Incrby().Key(key).Increment(1).Build())
		return nil
	})
	return err
}

// requireSteadyService starts writes to keys of their own at a steady pace, and requires all to succeed.
func (w *world) requireSteadyService(c *client, kind string, every, during time.Duration) {
	w.Helper()
	var calls []*call
	for i := range int(during / every) {
		calls = append(calls, start(func() error { return w.write(c, kind, "key"+strconv.Itoa(i)) }))
		time.Sleep(every)
	}
	var failures []string
	for i, writing := range calls {
		err := w.returns(10*time.Second, writing)
		if err != nil {
			failures = append(failures, fmt.Sprintf("the call at %v: %v", time.Duration(i)*every, err))
		}
	}
	if len(failures) > 0 {
		w.Fatalf("%d of %d calls failed, first %s", len(failures), len(calls), failures[0])
	}
}

// The replica is back within the time for which calls are held back, and then loads its data.
func TestCallsAreServedWhileARestartedReplicaLoadsItsData(t *testing.T) {
	each(t, writeKinds, func(t *testing.T, kind string) {
		bubbles(t, []time.Duration{500 * ms, 1200 * ms, 2000 * ms, 2400 * ms, 3000 * ms}, func(w *world, away time.Duration) {
			c := w.withReplica(byInfo)
			w.awaitCensus(c)
			w.server.SetReplicas(0)
			time.AfterFunc(away, w.server.ConnectLoadingReplica)
			w.requireSteadyService(c, kind, 50*ms, 6*time.Second)
		})
	})
}

// The address has moved to the promoted replica, and the commit is made there, on a new connection.
func TestAWriteOnAPromotedReplicaIsServed(t *testing.T) {
	bubbles(t, writeKinds, func(w *world, kind string) {
		c := w.withReplica(byInfo)
		w.awaitCensus(c)
		w.server.Promote()
		c.Kill()
		w.requireSteadyService(c, kind, 50*ms, 3*time.Second)
	})
}

// The replica that leaves may have been promoted, and the other one still acknowledges the old primary's writes.
func TestUnderSentinelAReplicaThatHasCaughtUpIsWaitedForAgain(t *testing.T) {
	bubbles(t, writeKinds, func(w *world, kind string) {
		c := w.withTwoReplicas()
		w.server.HangOneReplica()
		w.requireSteadyService(c, kind, 100*ms, 17*time.Second)
		w.server.ResumeOneReplica()
		w.requireSteadyService(c, kind, 100*ms, noticed)
		w.awaitCensus(c)
		w.server.SetReplicas(1)
		writing := start(func() error { return w.write(c, kind, "total") })
		w.notFor(2500*ms, "the write returns", writing.done)
		require.NoError(w, w.returns(time.Second, writing))
	})
}

// More of them are held back than the pool has connections.
func TestBusyTransactionsAreServedWhenTheReplicaDisconnects(t *testing.T) {
	bubble(t, func(w *world) {
		w.server.SetReplicas(1)
		c := w.connectWith(func(o *rueidis.ClientOption) { o.BlockingPoolSize = 20 })
		require.NoError(w, w.returns(settled, w.tryLock(c, "warm-up")))
		time.Sleep(noticed)
		w.awaitCensus(c)
		w.server.SetReplicas(0)
		w.requireSteadyService(c, "commit", 20*ms, 2*time.Second)
	})
}

package virtualtime_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/rsemaphore"
)

// The second replica leaves just before the writes that the first one held back are sent.
func TestUnderSentinelCallsAreServedWhenTwoReplicasLeaveInTurn(t *testing.T) {
	bubbles(t, []time.Duration{time.Second, 2 * time.Second, 3 * time.Second}, func(w *world, gap time.Duration) {
		stock := rsemaphore.NewCounter(w.withTwoReplicas().Client, name)
		w.server.SetReplicas(1)
		time.AfterFunc(gap, func() { w.server.SetReplicas(0) })
		var calls []*call
		for range 80 {
			calls = append(calls, start(func() error { return stock.Add(w.ctx, 1) }))
			time.Sleep(100 * ms)
		}
		for i, adding := range calls {
			require.NoError(w, w.returns(5*time.Second, adding), "call %d", i)
		}
	})
}

//go:build unix && !release

package faults

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/integration/internal/harness"
)

// noAck is not in the last release.
const noAck ack = "none"

func init() { ackOptions[noAck] = []rcoord.Option{rcoord.WithoutReplicaAck()} }

// TestWithoutReplicaAckIsCaught shows that the crashes really lose the writes that nobody waited for.
func TestWithoutReplicaAckIsCaught(t *testing.T) {
	harness.NeedsServer(t)
	t.Parallel()
	tr := begin(t, scenario{name: "unacked", spec: movingAddress, ack: noAck, faults: []*fault{crashMove}}, chooseSeed(t))
	tr.env.AllowKeys(latches) // The workers are killed in the middle of a round.
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		// The workers need not get on afterwards: the crash may have lost their latch.
		crash := tr.schedule.blow(crashMove, 1)
		require.NoError(t, crash.inject(tr, crash))
		// Redis has every write that the history had before it was read, unless that write is lost.
		events := tr.history.all()
		for _, v := range check(events, books{ledgers: tr.readLedgers()}) {
			if v.rule == exclusion || strings.HasSuffix(v.detail, writeIsGone) {
				t.Log("caught:", v)
				return
			}
		}
	}
	t.Fatal("the lost writes went unnoticed")
}

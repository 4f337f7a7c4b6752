//go:build unix

package faults

import (
	"flag"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
)

const (
	soakVariable = "RCOORD_SOAK"
	seedVariable = "RCOORD_SEED"

	// windDown is what a soak is given beyond -timeout for its last fault and its checks, so that
	// ten minutes fit the default. The go command itself allows one minute more.
	windDown = 55 * time.Second
)

func TestMain(m *testing.M) {
	if os.Getenv(soakVariable) != "" {
		flag.Parse()
		timeout := flag.Lookup("test.timeout").Value
		if d, err := time.ParseDuration(timeout.String()); err == nil && d > 0 {
			_ = timeout.Set((d + windDown).String()) // It is a duration.
		}
	}
	harness.Main(m, harness.Job{Name: workJob, Run: work})
}

// Each primary has one replica, so the one that is promoted is the one that acknowledged.
var scenarios = []scenario{
	{name: "standalone", spec: harness.Spec{Topology: harness.Standalone}, faults: commonFaults},
	{
		name: "moving", spec: movingAddress,
		faults: []*fault{droppedReplies, blackHole, killedWorker, pausedWorker, stalledServer, rotation, movedAddress, crashMove, silentMove},
	},
	{
		name: "sentinel", spec: harness.Spec{Topology: harness.Sentinel},
		faults: slices.Concat(commonFaults, []*fault{failover, crashFailover}),
	},
	{
		name: "cluster", spec: harness.Spec{Topology: harness.Cluster},
		faults: slices.Concat(commonFaults, []*fault{failover, crashFailover, migration}),
	},
	{
		name: "cluster-strict", spec: harness.Spec{Topology: harness.Cluster}, ack: strictAck,
		faults: []*fault{droppedReplies, blackHole, killedWorker, pausedWorker, restart, failover, crashFailover, migration},
	},
	{name: "mixed", spec: harness.Spec{Topology: harness.Standalone}, mixed: true, faults: commonFaults},
}

func TestFaults(t *testing.T) {
	t.Parallel()
	runScenarios(t, func(s *schedule) iter.Seq[step] { return slices.Values(s.deck()) })
}

func TestSoak(t *testing.T) {
	text := os.Getenv(soakVariable)
	if text == "" {
		t.Skipf("SKIPPED: the soak runs only with its length, such as %s=10m", soakVariable)
	}
	length, err := time.ParseDuration(text)
	require.NoError(t, err, soakVariable)
	require.Positive(t, length, soakVariable)
	end := time.Now().Add(length)
	if timeout, ok := t.Deadline(); ok && timeout.Sub(end) < windDown/2 {
		t.Fatalf("%s=%s is longer than go test allows; add -timeout 0", soakVariable, text)
	}
	runScenarios(t, func(s *schedule) iter.Seq[step] {
		s.harsh = true
		return s.until(end)
	})
}

// runScenarios runs them all at once, whatever -parallel says: they spend their time waiting.
func runScenarios(t *testing.T, steps func(*schedule) iter.Seq[step]) {
	harness.NeedsServer(t)
	seed := chooseSeed(t)
	tallies := make([]*tally, len(scenarios))
	var running sync.WaitGroup
	for i, s := range scenarios {
		running.Go(func() {
			t.Run(s.name, func(t *testing.T) {
				tr := begin(t, s, seed)
				for next := range steps(tr.schedule) {
					tr.suffer(next)
				}
				tr.finish()
				tallies[i] = tr.tally
			})
		})
	}
	running.Wait()
	total := newTally()
	for i, one := range tallies {
		if one != nil {
			total.add(one)
			_, _ = fmt.Fprintf(t.Output(), "%s: %v\n", scenarios[i].name, one)
		}
	}
	_, _ = fmt.Fprintf(t.Output(), "in all: %v", total)
}

func chooseSeed(t *testing.T) uint64 {
	seed := uint64(rand.Uint32())
	if text := os.Getenv(seedVariable); text != "" {
		var err error
		seed, err = strconv.ParseUint(text, 10, 64)
		require.NoError(t, err, seedVariable)
	}
	t.Logf("%s=%d", seedVariable, seed)
	return seed
}

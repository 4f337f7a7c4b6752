//go:build unix

package faults

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/integration/internal/planted"
)

// bugs has the faults under which each shows.
var bugs = map[planted.Bug][]*fault{
	planted.NoOwnerCheck:  {droppedReplies},
	planted.NoExpiryTimer: {blackHole},
	planted.StaleGrant:    {blackHole, pausedWorker},
}

// TestPlantedBugs shows that the workload and the checker find what they are meant to.
func TestPlantedBugs(t *testing.T) {
	harness.NeedsServer(t)
	t.Parallel()
	if !planted.Inside() {
		planted.Hunt(t, slices.Collect(maps.Keys(bugs)))
		return
	}
	for b, faults := range bugs {
		t.Run(b.Name, func(t *testing.T) { hunt(t, b.Name, faults) })
	}
}

// hunt injects faults until the checker finds two holders at once.
func hunt(t *testing.T, name string, faults []*fault) {
	tr := begin(t, scenario{name: name, spec: harness.Spec{Topology: harness.Standalone}, faults: faults}, chooseSeed(t))
	tr.env.AllowKeys(latches) // The workers are killed in the middle of a round.
	for next := range tr.schedule.until(time.Now().Add(time.Minute)) {
		tr.suffer(next)
		for _, v := range check(tr.history.all(), books{}) {
			if v.rule == exclusion {
				t.Log("caught:", v)
				return
			}
		}
	}
	t.Fatal("the bug went unnoticed")
}

package sim

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/model"
)

var (
	seeds    = flag.Uint64("seeds", uint64(number(os.Getenv("RCOORD_SIM_SEEDS"))), "how many seeds to run")
	first    = flag.Uint64("first", uint64(max(number(os.Getenv("RCOORD_SIM_FIRST")), 1)), "the first of them")
	oneSeed  = flag.Uint64("seed", 0, "run only this seed, and print its whole transcript")
	only     = flag.String("workload", "", "run only the seeds of this workload")
	failures = flag.Int("failures", 1, "stop after so many seeds have failed")
	record   = flag.String("record", "", "write each seed's transcript to a file in this directory")
	branches = flag.Bool("branches", false, "list the branches of the Lua that no seed took")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(800) // The heap is tiny, and the Lua makes much garbage.
	m.Run()
}

// few is how many seeds take a few seconds in this binary.
func few() uint64 {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return 15
	}
	return 100
}

// usual is how many take about a minute on one core, or with -short a few seconds.
func usual() uint64 {
	if testing.Short() {
		return few()
	}
	return 25 * few()
}

type failure struct {
	seed uint64
	*violation
}

// sweep runs n seeds from first's on all processors, and returns the lowest that fail.
func sweep(first trial, n uint64, enough int) []failure {
	var (
		mu      sync.Mutex
		failed  []failure
		next    atomic.Uint64
		stop    atomic.Bool
		workers sync.WaitGroup
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			mine := first
			if first.coverage != nil {
				mine.coverage = &model.Coverage{}
			}
			for !stop.Load() {
				seed := first.seed + next.Add(1) - 1
				if seed >= first.seed+n {
					break
				}
				if *only != "" && workloadOf(seed).name != *only {
					continue
				}
				mine.seed = seed
				if _, v := mine.run(); v != nil {
					mu.Lock()
					failed = append(failed, failure{seed, v})
					stop.Store(len(failed) >= enough)
					mu.Unlock()
				}
			}
			if first.coverage != nil {
				mu.Lock()
				defer mu.Unlock()
				first.coverage.Merge(mine.coverage)
			}
		})
	}
	workers.Wait()
	slices.SortFunc(failed, func(a, b failure) int { return cmp.Compare(a.seed, b.seed) })
	return failed
}

// report runs a seed again, for the end of its transcript.
func (f failure) report() string {
	w, _ := trial{seed: f.seed, recording: true}.run()
	lines := w.transcript
	if cut := len(lines) - 80; cut > 1 {
		lines = slices.Concat(lines[:1], []string{"..."}, lines[cut:])
	}
	return fmt.Sprintf("seed %d: %v\n%s\nFor all of it: go test ./integration/sim -run Seeds -v -seed %d", f.seed, f.violation, strings.Join(lines, "\n"), f.seed)
}

func requireNone(t *testing.T, failed []failure) {
	t.Helper()
	for i, f := range failed {
		if i == 0 {
			t.Error(f.report())
		} else {
			t.Errorf("seed %d: %v", f.seed, f.violation)
		}
	}
	if t.Failed() {
		t.FailNow()
	}
}

func TestSeeds(t *testing.T) {
	if *oneSeed != 0 {
		w, v := trial{seed: *oneSeed, recording: true}.run()
		t.Log("\n" + strings.Join(w.transcript, "\n"))
		if v != nil {
			t.Fail()
		}
		return
	}
	if *record != "" {
		recordTranscripts(t, *record, *first, cmp.Or(*seeds, usual()))
		return
	}
	from := trial{seed: *first}
	if *branches {
		from.coverage = &model.Coverage{}
	}
	if requireNone(t, sweep(from, cmp.Or(*seeds, usual()), *failures)); *branches {
		missed, err := from.coverage.Missed(os.DirFS("../../internal/store"))
		require.NoError(t, err)
		for _, branch := range missed {
			t.Log(branch)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	var previous []string
	for seed := range few() / 3 {
		once, _ := trial{seed: seed, recording: true}.run()
		again, _ := trial{seed: seed, recording: true, coverage: &model.Coverage{}}.run()
		unrecorded, _ := trial{seed: seed}.run()
		require.Equal(t, once.transcript, again.transcript, "seed %d", seed)
		require.Equal(t, []any{once.steps, once.now, once.rng.Uint64()}, []any{unrecorded.steps, unrecorded.now, unrecorded.rng.Uint64()}, "seed %d", seed)
		require.NotEqual(t, previous, once.transcript)
		previous = once.transcript
	}
}

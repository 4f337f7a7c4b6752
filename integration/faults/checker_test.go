//go:build unix

package faults

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestChecker gives each rule histories that just keep it, and histories that just break it.
func TestChecker(t *testing.T) {
	hold := func(object, id string, weight int64, from, until instant) []event {
		return []event{{At: from, Verb: held, Object: object, ID: id, N: weight}, {At: until, Verb: live, Object: object, ID: id}}
	}
	fence := func(id string, at instant, token int64) []event {
		return append(hold("mutex", id, 1, at, at), event{Verb: fenced, Object: "mutex", ID: id, N: token})
	}
	write := func(id string, n int64, outcome verb) []event {
		return []event{{Verb: writing, Object: "mutex", ID: id, N: n}, {Verb: outcome, Object: "mutex", ID: id}}
	}
	latch := func(at instant, v verb, id string) []event {
		return []event{{At: at, Verb: v, Object: "latch:1", ID: id, N: 2}}
	}
	type parts = [][]event
	for name, c := range map[string]struct {
		history parts
		ledger  ledger
		broken  rule
	}{
		"holds in turn":           {history: parts{hold("mutex", "b", 1, 3, 4), hold("mutex", "a", 1, 1, 2), hold("fair", "c", 1, 1, 4)}},
		"holds overlap":           {history: parts{hold("mutex", "b", 1, 2, 4), hold("mutex", "a", 1, 1, 3)}, broken: exclusion},
		"killed holder":           {history: parts{hold("mutex", "a", 1, 1, 9)[:1], hold("mutex", "b", 1, 2, 3)}},
		"killed intruder":         {history: parts{hold("mutex", "a", 1, 1, 3), hold("mutex", "b", 1, 2, 9)[:1]}, broken: exclusion},
		"readers together":        {history: parts{hold("rw", "a", 1, 1, 4), hold("rw", "b", 1, 2, 3)}},
		"writer among readers":    {history: parts{hold("rw", "a", 1, 1, 4), hold("rw", "b", everyone, 2, 3)}, broken: exclusion},
		"permits at the limit":    {history: parts{hold("semaphore", "a", 2, 1, 9), hold("semaphore", "b", 1, 2, 3), hold("semaphore", "c", 1, 4, 5)}},
		"permits above the limit": {history: parts{hold("semaphore", "a", 2, 1, 9), hold("semaphore", "b", 1, 2, 5), hold("semaphore", "c", 1, 4, 5)}, broken: exclusion},
		"fences rise":             {history: parts{fence("b", 2, 8), fence("a", 1, 7)}},
		"fence repeats":           {history: parts{fence("a", 1, 7), hold("mutex", "b", 1, 2, 3), fence("c", 4, 7)}, broken: rising},

		"unknown outcomes either way": {history: parts{write("a", 1, unsure), write("b", 1, unsure), write("c", 2, wrote)}, ledger: ledger{2, []string{"b", "c"}}},
		"counter is off":              {history: parts{write("a", 1, wrote)}, ledger: ledger{2, []string{"a"}}, broken: exactness},
		"update is lost":              {history: parts{write("a", 1, wrote), write("b", 1, wrote), write("c", 3, wrote)}, ledger: ledger{3, []string{"a", "b", "c"}}, broken: exactness},
		"write runs twice":            {history: parts{write("a", 2, unsure)}, ledger: ledger{2, []string{"a", "a"}}, broken: exactness},
		"write is gone":               {history: parts{write("a", 1, wrote)}, broken: exactness},
		"refused write ran":           {history: parts{write("a", 1, unwritten)}, ledger: ledger{1, []string{"a"}}, broken: exactness},
		"write from nowhere":          {ledger: ledger{1, []string{"a"}}, broken: exactness},

		"latch opens on time":   {history: parts{latch(1, armed, ""), latch(4, opened, ""), latch(2, counting, "a"), latch(3, counting, "b")}},
		"latch opens early":     {history: parts{latch(1, armed, ""), latch(2, counting, "a"), latch(4, counting, "b"), latch(3, opened, "")}, broken: punctuality},
		"participant repeats":   {history: parts{latch(1, armed, ""), latch(2, counting, "a"), latch(3, counting, "a"), latch(4, opened, "")}, broken: punctuality},
		"failed count-down ran": {history: parts{latch(1, armed, ""), latch(2, counting, "a"), latch(3, counting, "b"), latch(4, opened, ""), latch(5, uncounted, "b")}, broken: punctuality},
		"undocumented error":    {history: parts{{{Verb: surprise}}}, broken: vocabulary},
	} {
		t.Run(name, func(t *testing.T) {
			found := check(slices.Concat(c.history...), map[string]ledger{"mutex": c.ledger})
			if c.broken == "" {
				require.Empty(t, found)
				return
			}
			require.Len(t, found, 1)
			require.Equal(t, c.broken, found[0].rule)
		})
	}
}

package realredis_test

import (
	"flag"
	"log/slog"
	"testing"

	"github.com/rcoord/rcoord/integration/internal/harness"
)

// defaults are flags that the command line can still override.
var defaults = map[string]string{
	"test.parallel":    "96", // The tests mostly wait.
	"rapid.seed":       "1",
	"rapid.checks":     "12",
	"rapid.shrinktime": "5s",
	"rapid.nofailfile": "true",
}

func TestMain(m *testing.M) {
	for name, value := range defaults {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	harness.Main(m,
		holdJob,
		waitJob,
		harness.Job{Name: "permits", Run: holdPermits},
		harness.Job{Name: "read", Run: holdRead},
		harness.Job{Name: "min-hold", Run: holdForMinimum},
		harness.Job{Name: "late-writer", Run: writeLate},
		harness.Job{Name: "resume", Run: resumeToken},
		harness.Job{Name: "lead", Run: lead},
		harness.Job{Name: "once", Run: runUntilKilled},
	)
}

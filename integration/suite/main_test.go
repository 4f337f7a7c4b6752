package suite

import (
	"flag"
	"log"
	"testing"

	"github.com/rcoord/rcoord/integration/internal/harness"
)

// sideBySide replaces the default of -parallel, one test for each core, as these mostly wait.
const sideBySide = "96"

func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", sideBySide); err != nil {
		log.Fatal(err)
	}
	harness.Main(m, holdJob, waitJob)
}

package frameworks

import (
	"testing"

	"github.com/rcoord/rcoord/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

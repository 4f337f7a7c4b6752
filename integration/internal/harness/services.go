package harness

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/internal/support/localredis"
)

// Local servers that lack what these services lack. They imitate nothing else about them.
var (
	// Serverless is ElastiCache Serverless, to the user app with password pw.
	Serverless = Spec{Topology: Cluster, Settings: append(without("WAIT", "PSUBSCRIBE"), "user app on >pw ~* &* +@all -client")}
	// Redis60 is Azure Cache for Redis in its Basic, Standard and Premium tiers.
	Redis60 = Spec{Topology: Standalone, Settings: without("HRANDFIELD", "ZMSCORE")}
	// BehindProxy is a proxy that passes on little but commands with keys.
	BehindProxy = Spec{Topology: Standalone, Settings: without("HELLO", "CLIENT", "CLUSTER", "ROLE", "SCRIPT", "SUBSCRIBE", "PSUBSCRIBE")}
)

func without(commands ...string) (settings []string) {
	for _, command := range commands {
		settings = append(settings, "rename-command "+command+` ""`)
	}
	return settings
}

// Kvrocks returns an Env on a Kvrocks of the test's own, with further lines of kvrocks.conf.
func Kvrocks(t testing.TB, settings ...string) *Env {
	t.Helper()
	binary := os.Getenv("RCOORD_KVROCKS")
	if binary == "" || testing.Short() {
		t.Skip("SKIPPED: this test needs RCOORD_KVROCKS; make kvrocks runs it")
	}
	d := &Deployment{Spec: Spec{Topology: Standalone}, binary: binary, plain: Flavour{RESP2: true}}
	node, err := d.launch(localredis.Config{Kvrocks: true, Settings: settings})
	require.NoError(t, err)
	t.Cleanup(d.Close)
	d.nodes, d.shape = []*Node{node}, standalone{d}
	return newEnv(t, d)
}

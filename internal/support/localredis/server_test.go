package localredis

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestServerKeepsItsPortUntilItIsClosed(t *testing.T) {
	if testing.Short() {
		t.Skip("SKIPPED: this test needs a server, and -short is set")
	}
	if _, err := exec.LookPath(DefaultBinary); err != nil {
		t.Skip("SKIPPED: redis-server is not on PATH")
	}
	first, err := Start(Config{})
	require.NoError(t, err)
	defer first.Close()
	first.Kill()

	second := &Server{config: first.config, dir: t.TempDir()}
	require.ErrorIs(t, second.startOn(first.Port()), errPortTaken)
	first.Close()
	require.NoError(t, second.startOn(first.Port()))
	second.Close()
}

// Package examples_test builds the programs in examples/ and runs them as a user would.
package examples_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	root = "../.."
	// limit ends a program that hangs.
	limit = 4 * time.Minute
)

// outcome is how a program ended.
type outcome struct {
	stdout, stderr string
	status         int
}

// command returns a program that sees this process's variables, other than REDIS_URL, and env.
func command(t *testing.T, env []string, program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(append(os.Environ(), "REDIS_URL="), env...)
	cmd.WaitDelay = harness.Promptly // A process that it leaves behind keeps the output open.
	return cmd
}

func run(t *testing.T, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		require.ErrorAs(t, err, new(*exec.ExitError))
	}
	t.Logf("%s\n%s%s", cmd.Args, &stdout, &stderr)
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// succeed returns the output of a program that must exit with 0.
func succeed(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	result := run(t, cmd)
	require.Zero(t, result.status, result.stderr)
	return result.stdout
}

// goTool has no limit of its own: a cold build takes what it takes.
func goTool(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	return succeed(t, cmd)
}

// build returns the paths of the examples' programs, by name.
func build(t *testing.T) map[string]string {
	dir := t.TempDir()
	goTool(t, root, nil, "build", "-buildvcs=false", "-o", dir, "./examples/...")
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	programs := map[string]string{}
	for _, file := range files {
		programs[strings.TrimSuffix(file.Name(), ".exe")] = filepath.Join(dir, file.Name())
	}
	return programs
}

func on(env *harness.Env) []string { return []string{"REDIS_URL=" + env.URL()} }

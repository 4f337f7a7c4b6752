package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Release is the commit whose programs and stored state the checkout must get along with.
const Release = "e433700"

// BuildOnRelease builds the calling package's tests against the library of [Release], for
// [Env.WorkerFrom]. So they can use only the API of that release, except in files that the build
// tag release leaves out. It skips the test if the clone lacks the commit.
func BuildOnRelease(t testing.TB) (binary string) {
	t.Helper()
	if out, err := exec.CommandContext(t.Context(), "git", "cat-file", "-e", Release+"^{commit}").CombinedOutput(); err != nil {
		t.Skipf("SKIPPED: NOTHING WAS RUN BESIDE RELEASE %s, which this clone lacks; try git fetch --unshallow: %v %s", Release, err, out)
	}
	root, here := output(t, "", "git", "rev-parse", "--show-toplevel"), output(t, "", "git", "rev-parse", "--show-prefix")
	dir, archive := t.TempDir(), filepath.Join(t.TempDir(), "release.tar")
	output(t, root, "git", "archive", "--output", archive, Release)
	output(t, dir, "tar", "-xf", archive)
	// What the tests are made of comes from the checkout.
	for _, path := range []string{"integration", "internal/support"} {
		require.NoError(t, os.RemoveAll(filepath.Join(dir, path)))
		require.NoError(t, os.CopyFS(filepath.Join(dir, path), os.DirFS(filepath.Join(root, path))))
	}
	return BuildTests(t, filepath.Join(dir, here), "-tags=release")
}

// BuildTests builds the tests of the package in dir, with further flags for go test.
func BuildTests(t testing.TB, dir string, flags ...string) (binary string) {
	t.Helper()
	// Built as this binary was, it finds its dependencies in the build cache.
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	binary = filepath.Join(t.TempDir(), "built.test")
	output(t, dir, "go", append([]string{"test", "-c", fmt.Sprint("-race=", race), "-vet=off", "-ldflags=-s", "-o", binary}, flags...)...)
	return binary
}

func output(t testing.TB, dir, program string, args ...string) string {
	t.Helper()
	var complaints strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = dir, &complaints
	out, err := cmd.Output()
	require.NoError(t, err, "%v:\n%s", cmd, &complaints)
	return strings.TrimSpace(string(out))
}

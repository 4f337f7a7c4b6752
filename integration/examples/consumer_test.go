package examples_test

import (
	"debug/buildinfo"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
)

const module = "github.com/rcoord/rcoord"

func TestAnotherModuleTakesALock(t *testing.T) {
	harness.NeedsServer(t)
	t.Parallel()
	checkout, err := filepath.Abs(root)
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/consumer")))
	// With the checksums at hand, the module cache is enough.
	sums, err := os.ReadFile(filepath.Join(checkout, "go.sum"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "go.sum"), sums, 0o600))

	offline := []string{"GOPROXY=off", "GOWORK=off"}
	program := filepath.Join(dir, "consumer.exe")
	goTool(t, dir, offline, "mod", "init", "example.com/consumer")
	goTool(t, dir, offline, "mod", "edit", "-require="+module+"@v0.0.0", "-replace="+module+"="+checkout)
	goTool(t, dir, offline, "build", "-mod=mod", "-buildvcs=false", "-o", program)

	env := harness.New(t)
	require.Equal(t, "held by consumer\n", succeed(t, command(t, on(env), program, env.Name("lock"))))

	info, err := buildinfo.ReadFile(program)
	require.NoError(t, err)
	var linked []string
	for _, dep := range info.Deps {
		if dep.Path != "golang.org/x/sys" { // rueidis needs it on some processors.
			linked = append(linked, dep.Path)
		}
	}
	require.ElementsMatch(t, []string{module, "github.com/redis/rueidis", "github.com/google/uuid"}, linked)
}

// go mod tidy follows the tests of the packages that a module imports, so what those tests
// import ends up in the go.sum of every user.
func TestLibraryTestsStayLight(t *testing.T) {
	t.Parallel()
	deps := strings.Fields(goTool(t, root, nil, "list", "-buildvcs=false", "-test", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}",
		".", "./rlock", "./rsemaphore", "./rcountdown", "./rwatch", "./pubsub", "./rleader"))
	require.Contains(t, deps, module)
	require.Subset(t, []string{
		module, "github.com/redis/rueidis", "github.com/google/uuid", "golang.org/x/sys",
		"github.com/alicebob/miniredis/v2", "github.com/yuin/gopher-lua",
	}, slices.Compact(slices.Sorted(slices.Values(deps))))
}

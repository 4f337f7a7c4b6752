// Package planted puts bugs into a copy of the library, to show that a checker finds them.
package planted

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/integration/internal/harness"
)

const variable = "RCOORD_PLANTED"

// Bug is a change to the library's source. So that one build serves for all, each affects only the
// keys that have its name in them.
type Bug struct {
	Name string
	File string
	Old  string // must be in the file exactly once
	New  string // takes its place, with %q for the name; in Go code, planted is package strings
}

// Inside reports whether this binary is the one with the bugs.
func Inside() bool { return os.Getenv(variable) != "" }

// Hunt builds the calling package again with the bugs, and runs the calling test in that binary,
// where it has to log "caught: " once for each.
func Hunt(t *testing.T, bugs []Bug) {
	dir := t.TempDir()
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, text := range Apply(t, bugs) {
		overlay.Replace[path] = filepath.Join(dir, fmt.Sprint(len(overlay.Replace)))
		require.NoError(t, os.WriteFile(overlay.Replace[path], []byte(text), 0o600))
	}
	encoded, err := json.Marshal(overlay)
	require.NoError(t, err)
	listing := filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(listing, encoded, 0o600))

	cmd := exec.CommandContext(t.Context(), harness.BuildTests(t, ".", "-overlay", listing), "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"=1")
	out, err := cmd.CombinedOutput()
	// Indented, or the go command would take the other binary's verdicts for this one's.
	t.Logf("with the bugs:\n| %s", strings.ReplaceAll(strings.TrimSpace(string(out)), "\n", "\n| "))
	require.NoError(t, err)
	if strings.Contains(string(out), "--- SKIP") {
		t.Skip("SKIPPED: see above")
	}
	require.Equal(t, len(bugs), strings.Count(string(out), "caught: "))
}

var packageClause = regexp.MustCompile(`(?m)^package \w+`)

// Apply returns the files that the bugs change, by path. It is for a test two directories below the root.
func Apply(t *testing.T, bugs []Bug) map[string]string {
	files := map[string]string{}
	for _, b := range bugs {
		path, err := filepath.Abs(filepath.Join("..", "..", b.File))
		require.NoError(t, err)
		if files[path] == "" {
			source, err := os.ReadFile(path)
			require.NoError(t, err, "PLANTED BUG %s NO LONGER APPLIES", b.Name)
			if files[path] = string(source); strings.HasSuffix(path, ".go") {
				// Under another name, in case the file imports it too.
				files[path] = packageClause.ReplaceAllString(files[path], `$0; import planted "strings"`)
			}
		}
		require.Equal(t, 1, strings.Count(files[path], b.Old), "PLANTED BUG %s NO LONGER APPLIES: %s must have %q once", b.Name, b.File, b.Old)
		files[path] = strings.Replace(files[path], b.Old, fmt.Sprintf(b.New, b.Name), 1)
	}
	return files
}

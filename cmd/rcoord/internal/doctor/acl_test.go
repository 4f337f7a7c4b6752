package doctor

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestACLScriptTriesEveryCommandOfTheLibrarys(t *testing.T) {
	library := os.DirFS("../../../../internal")
	call := regexp.MustCompile(`call\('(\w+)'`)
	seen := 0
	require.NoError(t, fs.WalkDir(library, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".lua") {
			return err
		}
		source, err := fs.ReadFile(library, path)
		for _, found := range call.FindAllStringSubmatch(strings.ToLower(string(source)), -1) {
			seen++
			if !slices.Contains([]string{"publish", "spublish", "pubsub"}, found[1]) { // Those have a check of their own.
				require.True(t, strings.Contains(aclScript, "{'"+found[1]+"'"), "%s calls %s", path, found[1])
			}
		}
		return err
	}))
	require.Positive(t, seen)
}

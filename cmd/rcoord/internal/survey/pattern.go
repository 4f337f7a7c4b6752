package survey

import (
	"path"
	"strings"

	"github.com/rcoord/rcoord/internal/errs"
)

// Pattern is a glob for names. Redis cannot be left to match it: a name may show only through
// its siblings, which are spelt differently.
type Pattern struct{ glob string }

// Package path treats a slash as special, so slashes are replaced by a Unicode noncharacter.
var hideSlashes = strings.NewReplacer("/", "\uffff")

// Quote returns the glob that matches only s, here and in Redis.
var Quote = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace

// ParsePattern checks a glob.
func ParsePattern(glob string) (Pattern, error) {
	if _, err := path.Match(hideSlashes.Replace(glob), ""); err != nil {
		return Pattern{}, errs.Invalid("pattern %q has an unfinished [...] or a trailing backslash", glob)
	}
	return Pattern{glob}, nil
}

func (p Pattern) matches(name string) bool {
	ok, _ := path.Match(hideSlashes.Replace(p.glob), hideSlashes.Replace(name))
	return ok
}

// scanGlob returns a glob for SCAN that covers the matching keys and their siblings, in whose names
// '{' and '%' may be escaped.
func (p Pattern) scanGlob(prefix string) string {
	literalStart := prefix + before(p.glob, `*?[\`)
	return Quote(before(literalStart, "{%")) + "*"
}

// before returns s up to the first of the given characters.
func before(s, chars string) string {
	if i := strings.IndexAny(s, chars); i >= 0 {
		return s[:i]
	}
	return s
}

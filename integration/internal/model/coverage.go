package model

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
)

type branch struct {
	line int
	kind string
}

// Coverage records which branches of which scripts have been taken. The zero value is ready. Servers
// may share one if they share a goroutine.
type Coverage struct {
	taken map[*script][]bool
}

// Branch is a function's or a loop's body, or one side of an if, even an else that is not written.
// The sides of "and" and "or" are not told apart.
type Branch struct {
	File string
	Line int
	Kind string // function, loop, then or else; or file, for one that no script had
	Text string // of the line
}

func (b Branch) String() string { return fmt.Sprintf("%s:%d: %s: %s", b.File, b.Line, b.Kind, b.Text) }

func (c *Coverage) of(s *script) []bool {
	if c.taken == nil {
		c.taken = map[*script][]bool{}
	}
	if c.taken[s] == nil {
		c.taken[s] = make([]bool, len(s.branches))
	}
	return c.taken[s]
}

// Merge adds what other has recorded, as on another goroutine that has finished.
func (c *Coverage) Merge(other *Coverage) {
	for s, theirs := range other.taken {
		ours := c.of(s)
		for i, taken := range theirs {
			ours[i] = ours[i] || taken
		}
	}
}

// Missed returns, in order, the branches of the .lua files in files that were never taken. A file
// is found in a script by its whole text, and a branch counts if any script that has the file took it.
func (c *Coverage) Missed(files fs.FS) ([]Branch, error) {
	var missed []Branch
	err := fs.WalkDir(files, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".lua") {
			return err
		}
		text, err := fs.ReadFile(files, path)
		missed = append(missed, c.missedIn(path, string(text))...)
		return err
	})
	return missed, err
}

func (c *Coverage) missedIn(path, text string) []Branch {
	type place struct {
		branch
		nth int // among those of its kind on its line
	}
	lines, taken, found := strings.Split(strings.TrimSuffix(text, "\n"), "\n"), map[place]bool{}, false
	for s, took := range c.taken {
		before, _, has := strings.Cut(s.source, text)
		if !has {
			continue
		}
		found = true
		skipped, seen := strings.Count(before, "\n"), map[branch]int{}
		for i, b := range s.branches {
			if b.line -= skipped; b.line >= 1 && b.line <= len(lines) {
				p := place{b, seen[b]}
				taken[p] = taken[p] || took[i]
				seen[b]++
			}
		}
	}
	if !found {
		return []Branch{{File: path, Line: 1, Kind: "file", Text: lines[0]}}
	}
	var missed []Branch
	for _, p := range slices.SortedFunc(maps.Keys(taken), func(a, b place) int {
		return cmp.Or(a.line-b.line, strings.Compare(a.kind, b.kind), a.nth-b.nth)
	}) {
		if !taken[p] {
			missed = append(missed, Branch{File: path, Line: p.line, Kind: p.kind, Text: strings.TrimSpace(lines[p.line-1])})
		}
	}
	return missed
}

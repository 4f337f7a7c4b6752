package screen

import (
	"os"
	"strings"

	"golang.org/x/term"
)

const (
	// With wrapping off the terminal cuts long lines itself, whatever the width of their characters.
	noWrap, wrap     = "\x1b[?7l", "\x1b[?7h"
	clearLine        = "\x1b[2K"
	clearBelow       = "\x1b[J"
	home             = "\x1b[H"
	enter, leave     = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l" // the alternate screen, without a cursor
	reverse, regular = "\x1b[7m", "\x1b[0m"
)

// Capable reports whether f is a terminal that can be drawn on.
func Capable(f *os.File) bool {
	return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" && enableSequences(f) //nolint:gosec // A descriptor.
}

// Line replaces the line that the cursor is on. An empty text leaves it as if it were never used.
func Line(f *os.File, text string) {
	_, _ = f.WriteString("\r" + clearLine + noWrap + Escape(text) + wrap)
}

// Page is the whole terminal.
type Page struct {
	state *term.State // nil if stdin is no terminal
}

// OpenPage takes over the terminal on stdout until Close. It calls quit at q or Ctrl-C.
func OpenPage(quit func()) *Page {
	p := &Page{}
	if p.state, _ = term.MakeRaw(int(os.Stdin.Fd())); p.state != nil { //nolint:gosec // A descriptor.
		go func() {
			defer quit()
			for key := []byte{0}; !strings.ContainsRune("qQ\x03\x04", rune(key[0])); {
				if _, err := os.Stdin.Read(key); err != nil {
					return
				}
			}
		}()
	}
	_, _ = os.Stdout.WriteString(enter + noWrap)
	return p
}

// Rows returns how many lines fit.
func (p *Page) Rows() int {
	if _, rows, err := term.GetSize(int(os.Stdout.Fd())); err == nil && rows > 0 { //nolint:gosec // A descriptor.
		return rows
	}
	return 24
}

// Draw replaces the page with the lines that fit, the one at index heading in reverse video.
func (p *Page) Draw(lines []string, heading int) {
	var b strings.Builder
	b.WriteString(home)
	lines = lines[:min(len(lines), p.Rows())]
	for i, line := range lines {
		if line = Escape(line); i == heading {
			line = reverse + line + regular
		}
		if i > 0 {
			b.WriteString("\r\n")
		}
		b.WriteString(clearLine + line)
	}
	if len(lines) < p.Rows() {
		b.WriteString("\r\n" + clearBelow)
	}
	_, _ = os.Stdout.WriteString(b.String())
}

// Close gives the terminal back as it was.
func (p *Page) Close() {
	_, _ = os.Stdout.WriteString(wrap + leave)
	if p.state != nil {
		_ = term.Restore(int(os.Stdin.Fd()), p.state) //nolint:gosec // A descriptor.
	}
}

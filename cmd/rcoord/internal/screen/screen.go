package screen

import (
	"os"
	"strings"

	"golang.org/x/term"
)

const (
	// With wrapping off the terminal cuts long lines itself, whatever the width of their characters.
	noWrap = "\x1b[?7l"
	wrap   = "\x1b[?7h"

	clearLine  = "\x1b[2K"
	clearBelow = "\x1b[J"
	home       = "\x1b[H"
	reverse    = "\x1b[7m"
	regular    = "\x1b[0m"

	// These switch to the alternate screen, without a cursor, and back.
	enter = "\x1b[?1049h\x1b[?25l"
	leave = "\x1b[?25h\x1b[?1049l"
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
	p.state, _ = term.MakeRaw(int(os.Stdin.Fd())) //nolint:gosec // A descriptor.
	if p.state != nil {
		go func() {
			awaitQuitKey()
			quit()
		}()
	}
	_, _ = os.Stdout.WriteString(enter + noWrap)
	return p
}

// awaitQuitKey returns at q, Ctrl-C or Ctrl-D, or when stdin cannot be read.
func awaitQuitKey() {
	const quitKeys = "qQ\x03\x04"
	key := make([]byte, 1)
	for {
		_, err := os.Stdin.Read(key)
		if err != nil || strings.ContainsRune(quitKeys, rune(key[0])) {
			return
		}
	}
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
		line = Escape(line)
		if i == heading {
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

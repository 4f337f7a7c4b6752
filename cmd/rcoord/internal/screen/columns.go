package screen

import (
	"strings"
	"unicode"
)

// Columns returns rows of equal length as aligned lines, with every cell escaped.
func Columns(rows [][]string) []string {
	widths := map[int]int{}
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], width(Escape(cell)))
		}
	}
	lines := make([]string, len(rows))
	for n, row := range rows {
		for i, cell := range row {
			cell = Escape(cell)
			if i < len(row)-1 {
				cell += strings.Repeat(" ", widths[i]-width(cell)+2)
			}
			lines[n] += cell
		}
	}
	return lines
}

// width estimates the cells that s takes on a terminal. Package tabwriter counts runes, which
// misaligns every Chinese, Japanese or Korean name.
func width(s string) (cells int) {
	for _, r := range s {
		switch {
		case unicode.Is(unicode.Mn, r):
			// A combining mark shares the cell of the character before it.
		case unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul):
			cells += 2
		default:
			cells++
		}
	}
	return cells
}

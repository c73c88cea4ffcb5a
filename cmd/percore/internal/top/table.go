package top

import (
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/charmbracelet/x/ansi"
)

// A style is the parameters of an SGR escape sequence.
type style string

const (
	plain   style = ""
	strong  style = "1"
	faint   style = "2"
	heading style = "7"
	active  style = "32"
	warning style = "1;33"
	alarm   style = "1;97;41"
)

// A line is one row of the screen. Its text is untrusted.
type line struct {
	text  string
	style style
}

// render returns l for a terminal of the given width.
func (l line) render(width int) string {
	text := ansi.Truncate(printable(l.text), width, "…")
	if l.style == plain {
		return text
	}
	if l.style == heading || l.style == alarm {
		text += strings.Repeat(" ", max(width-ansi.StringWidth(text), 0))
	}
	return "\x1b[" + string(l.style) + "m" + text + "\x1b[m"
}

// printable spells out, as Go would, whatever a terminal might act on: control
// characters, and formatting ones such as those that reverse the text.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// A column describes one column of a table.
type column struct {
	title string
	// number is the width of a column of numbers. It is kept even when they are
	// shorter, so that the table does not jump about. It is zero for text.
	number int
	// spare ranks the columns that a narrow terminal does without, highest first.
	spare int
}

type row struct {
	cells []string
	style style
}

const (
	gap = "  "
	// Text takes at most wideText cells, and is cut to narrowText before
	// a column is given up. They hold any IPv6 and any IPv4 address with its port.
	wideText, narrowText = 47, 21
)

// table returns a heading and then one line for each row, fitted to width.
func table(columns []column, rows []row, width int) []line {
	titles := row{style: heading}
	for _, c := range columns {
		titles.cells = append(titles.cells, c.title)
	}
	rows = append([]row{titles}, rows...)
	widths := make([]int, len(columns))
	for _, r := range rows {
		for i, c := range columns {
			widths[i] = max(widths[i], c.number, min(ansi.StringWidth(printable(r.cells[i])), wideText))
		}
	}
	widths = fit(columns, widths, width)

	lines := make([]line, len(rows))
	for n, r := range rows {
		var cells []string
		for i, c := range columns {
			if widths[i] == 0 {
				continue
			}
			text := ansi.Truncate(printable(r.cells[i]), widths[i], "…")
			padding := strings.Repeat(" ", max(widths[i]-ansi.StringWidth(text), 0))
			if c.number > 0 {
				text, padding = padding+text, ""
			}
			cells = append(cells, text+padding)
		}
		lines[n] = line{strings.TrimRight(strings.Join(cells, gap), " "), r.style}
	}
	return lines
}

// fit shares room among columns that would like to be as wide as wanted. Those
// that are left out get zero.
func fit(columns []column, wanted []int, room int) []int {
	widths, spare := make([]int, len(columns)), make([]int, len(columns))
	room += len(gap)
	for i, c := range columns {
		widths[i], spare[i] = min(wanted[i], narrowText), c.spare
		room -= widths[i] + len(gap)
	}
	for room < 0 && slices.Max(spare) > 0 {
		i := slices.Index(spare, slices.Max(spare))
		room += widths[i] + len(gap)
		widths[i], spare[i] = 0, 0
	}
	for i := range widths {
		if widths[i] > 0 && room > 0 {
			more := min(wanted[i]-widths[i], room)
			widths[i], room = widths[i]+more, room-more
		}
	}
	return widths
}

// Package report presents a benchmark's [result.Summary] as a terminal table,
// a self-contained HTML page, a single SVG chart, or a table in Markdown.
//
// Every string in a result file is treated as text: it cannot add markup to a
// page or send control sequences to a terminal.
package report

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/percore/percore/bench/internal/result"
)

const (
	lineWidth = 110
	nameWidth = 15
)

// cellWidths has one entry for each of [columns]. A negative one aligns left.
var cellWidths = []int{10, -23, 6, 6, 6, 6, 7, 6, 6, 7, 7, 6}

// Text writes the summary for a terminal. Prose fits 110 columns, and tables 124.
func Text(w io.Writer, s *result.Summary) error {
	var t terminal
	if a := answer(s); a.Headline != "" {
		t.wrap("", a.Headline)
		for _, finding := range a.Findings {
			t.wrap("  ", finding)
		}
		for _, doubt := range a.Doubts {
			t.wrap("Warning: ", doubt)
		}
		t.WriteByte('\n')
	}
	t.facts("", facts(s))
	for _, table := range s.Tables {
		t.title(heading(table))
		t.row("contender", columns(table))
		for _, r := range table.Rows {
			t.row(r.Name, cells(table, r))
		}
		t.facts("  ", notes(table))
	}
	if len(s.Tables) == 0 {
		t.title("Nothing was measured.")
	} else {
		t.title(legend)
	}
	for _, l := range ladders(s) {
		t.title(l.Title + ": " + l.Load)
		for _, f := range l.Rates {
			t.wrap("  ", f.Label+": "+f.Text)
		}
	}
	_, err := io.WriteString(w, t.String())
	return err
}

type terminal struct{ strings.Builder }

func (t *terminal) title(text string) {
	t.WriteByte('\n')
	t.wrap("", text)
}

func (t *terminal) facts(indent string, facts []fact) {
	for _, f := range facts {
		t.wrap(fmt.Sprintf("%s%-10s ", indent, f.Label+":"), f.Text)
	}
}

// row gives a long name a line of its own: cut short, two might look alike.
func (t *terminal) row(name string, cells []string) {
	name = plain(name)
	if utf8.RuneCountInString(name) > nameWidth {
		t.wrap("", name)
		name = ""
	}
	fmt.Fprintf(t, "%-*s", nameWidth, name)
	for i, cell := range cells {
		if i == ratioColumn {
			t.WriteByte(' ')
		}
		fmt.Fprintf(t, " %*s", cellWidths[i], cell)
	}
	t.WriteByte('\n')
}

// wrap writes text after prefix, continuing below where the text began.
func (t *terminal) wrap(prefix, text string) {
	for _, line := range fold(plain(text), lineWidth-len(prefix)) {
		fmt.Fprintf(t, "%s%s\n", prefix, line)
		prefix = strings.Repeat(" ", len(prefix))
	}
}

// fold breaks text into lines of at most width characters, at spaces if it can.
func fold(text string, width int) []string {
	var lines []string
	rest := []rune(text)
	for len(rest) > width {
		end, next := width, width
		for i := width; i > 0; i-- {
			if rest[i] == ' ' {
				end, next = i, i+1
				break
			}
		}
		lines, rest = append(lines, string(rest[:end])), rest[next:]
	}
	return append(lines, string(rest))
}

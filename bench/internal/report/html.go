package report

import (
	"embed"
	"fmt"
	"html/template"
	"io"
	"strings"

	"github.com/percore/percore/bench/internal/result"
)

//go:embed page.html chart.svg
var templates embed.FS

// render parses on demand, so that a process that only serves pays nothing.
func render[T page | *drawing](w io.Writer, name string, data T) error {
	t, err := template.New("").Funcs(template.FuncMap{"plain": plain}).ParseFS(templates, "*")
	if err != nil {
		return err
	}
	return t.ExecuteTemplate(w, name, data)
}

type page struct {
	Answer   lead
	Legend   string
	Facts    []fact
	Sweeps   []*drawing
	Ladders  []ladder
	Sections []section
}

type section struct {
	Heading     string
	Columns     []string
	Rows        []pageRow
	Notes       []fact
	Bars, Curve *drawing
}

type pageRow struct {
	pen
	Outcome result.Outcome
	Cells   []string
}

// HTML writes the summary as one page that needs no script and no network.
func HTML(w io.Writer, s *result.Summary) error {
	c := draw(s)
	p := page{Answer: answer(s), Legend: legend, Facts: facts(s), Sweeps: c.sweeps, Ladders: ladders(s)}
	for i, t := range s.Tables {
		sec := section{Heading: heading(t), Columns: columns(t), Notes: notes(t), Bars: c.bars[i], Curve: c.curves[i]}
		for _, r := range t.Rows {
			row := pageRow{pen: penFor(s, r.Name), Cells: cells(t, r)}
			if r.Ratio != nil {
				row.Outcome = r.Ratio.Outcome
			}
			sec.Rows = append(sec.Rows, row)
		}
		p.Sections = append(p.Sections, sec)
	}
	return render(w, "page.html", p)
}

// SVG writes one chart of the HTML page as a file of its own. The name is the
// chart's id in the page, such as "echo-throughput-by-connections"; an empty
// name selects the first chart. The error for an unknown name lists them all.
func SVG(w io.Writer, s *result.Summary, name string) error {
	var names []string
	for _, d := range draw(s).all {
		if name == "" || name == d.Name {
			return render(w, "chart.svg", d)
		}
		names = append(names, d.Name)
	}
	return fmt.Errorf("no chart named %q among the %d of this result: %s", name, len(names), strings.Join(names, ", "))
}

package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/percore/percore/bench/internal/result"
)

// Ratios returns a Markdown table with a row for each scenario. It gives the
// figure of the contender named base, and the others' ratios to it. A ratio whose
// interval excludes 1 is bold if it is the better one.
func Ratios(base string, summaries ...*result.Summary) (string, error) {
	return against(summaries, base, result.Table.Compare)
}

// Leads is like Ratios, the other way up: it gives the ratio of the contender
// named leader to each of the others.
func Leads(leader string, summaries ...*result.Summary) (string, error) {
	return against(summaries, leader, func(t result.Table, row, leader *result.Row) *result.Ratio { return t.Compare(leader, row) })
}

func against(summaries []*result.Summary, name string, compare func(t result.Table, row, named *result.Row) *result.Ratio) (string, error) {
	return grid(summaries, name, func(t result.Table, r *result.Row) string {
		switch named := t.Row(name); {
		case named == nil:
			return unknown
		case r != named:
			return markdownRatio(compare(t, r, named))
		case t.OpenLoop():
			return "p99 " + nanos(float64(r.Latency.P99))
		}
		return median(r.Throughput, throughputFormat(t.Workload))
	})
}

// CPU returns a Markdown table of CPU time per request, with its interval and its
// share in user space.
func CPU(summaries ...*result.Summary) (string, error) {
	return grid(summaries, "", func(_ result.Table, r *result.Row) string {
		cpu := r.CPUPerRequest
		text := median(cpu, nanos)
		if cpu.Bounded() {
			text += fmt.Sprintf(" [%s-%s]", nanos(cpu.Low), nanos(cpu.High))
		}
		if r.UserPerRequest.Known() && cpu.Median > 0 {
			text += fmt.Sprintf(", %s user", percent(r.UserPerRequest.Median/cpu.Median))
		}
		return text
	})
}

// Latencies returns a Markdown table of p50, p99 and p99.9.
func Latencies(summaries ...*result.Summary) (string, error) {
	return grid(summaries, "", func(_ result.Table, r *result.Row) string {
		l := r.Latency
		if l.Samples == 0 {
			return unknown
		}
		return fmt.Sprintf("%s / %s / %s", nanos(float64(l.P50)), nanos(float64(l.P99)), nanos(float64(l.P999)))
	})
}

// Conditions returns a Markdown list of the machine, the software, and whatever
// disturbed any of the runs.
func Conditions(summaries ...*result.Summary) string {
	var lines []string
	var tables []result.Table
	for _, s := range summaries {
		for _, f := range facts(s) {
			isPeer := f.Label == "contender" && strings.Contains(f.Text, " version")
			if f.Label == "machine" || f.Label == "software" || f.Label == "skipped" || isPeer {
				lines = append(lines, "- "+escape(f.Text)+"\n")
			}
		}
		tables = append(tables, s.Tables...)
	}
	for _, s := range summaries { // each has its own settings, but the worst disturbance speaks for all
		for _, doubt := range doubts(s.Settings, tables, nil) {
			lines = append(lines, "- **Warning:** "+escape(doubt)+"\n")
		}
	}
	var text strings.Builder
	for i, line := range lines {
		if !slices.Contains(lines[:i], line) {
			text.WriteString(line)
		}
	}
	return text.String()
}

func markdownRatio(r *result.Ratio) string {
	if !r.Decided() {
		return string(r.Outcome)
	}
	text := figure(r.Median)
	if r.Outcome == result.Win {
		text = "**" + text + "**"
	}
	return fmt.Sprintf("%s [%s-%s]", text, figure(r.Low), figure(r.High))
}

// grid has a row for each scenario and a column for each contender, beginning
// with the one named first, if any.
func grid(summaries []*result.Summary, first string, cell func(result.Table, *result.Row) string) (string, error) {
	var names []string
	var tables []result.Table
	for _, s := range summaries {
		tables = append(tables, s.Tables...)
	}
	for _, t := range tables {
		for _, r := range t.Rows {
			if !slices.Contains(names, r.Name) {
				names = append(names, r.Name)
			}
		}
	}
	if first != "" {
		i := slices.Index(names, first)
		if i < 0 {
			return "", fmt.Errorf("no contender is named %q among %q", first, names)
		}
		names = slices.Insert(slices.Delete(names, i, i+1), 0, first)
	}
	var text strings.Builder
	text.WriteString("| Load |")
	for _, name := range names {
		fmt.Fprintf(&text, " %s |", escape(name))
	}
	fmt.Fprintf(&text, "\n|%s\n", strings.Repeat("---|", 1+len(names)))
	var footnote string
	for _, t := range tables {
		fmt.Fprintf(&text, "| %s |", brief(t.Load))
		for _, name := range names {
			if r := t.Row(name); r != nil {
				text.WriteString(" " + cell(t, r))
				if r.LoadLimited {
					text.WriteString(" †")
					footnote = "\n† The load generator may have been the limit.\n"
				}
			}
			text.WriteString(" |")
		}
		text.WriteByte('\n')
	}
	return text.String() + footnote, nil
}

var escaper = strings.NewReplacer(`\`, `\\`, "|", `\|`, "*", `\*`, "`", "\\`", "[", `\[`, "<", "&lt;", "&", "&amp;")

func escape(text string) string { return escaper.Replace(plain(text)) }

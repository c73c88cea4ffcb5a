package bench

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/percore/percore/bench/internal/report"
	"github.com/percore/percore/bench/internal/result"
)

const (
	blockStart = "<!-- bench:"
	blockEnd   = "<!-- end -->"
)

func newPageCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "page PAGE DIRECTORY",
		Short: "Write the tables and charts of a Markdown page from saved results",
		Long: "Page rewrites what stands between a line \"" + blockStart + " ... -->\" and the next \"" + blockEnd + "\".\n" +
			"Each RESULT is a file in the directory, without its .json:\n\n" +
			"  ratios NAME RESULT...       every contender's ratio to NAME, with its interval\n" +
			"  leads NAME RESULT...        NAME's ratio to every other contender\n" +
			"  cpu RESULT...               CPU time per request\n" +
			"  latency RESULT...           p50, p99 and p99.9\n" +
			"  conditions RESULT...        the machine, the software and any disturbance\n" +
			"  chart ID FILE.svg RESULT    a chart, which is written beside the page",
		Example: "  percore bench page docs/performance.md results",
		Args:    cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			p := page{path: args[0], results: args[1], summaries: map[string]*result.Summary{}, charts: map[string][]byte{}}
			return p.rewrite()
		},
	}
}

// A page is a Markdown file with blocks that are made from results.
type page struct {
	path, results string
	summaries     map[string]*result.Summary // by result
	charts        map[string][]byte          // by path, until every block has been made
}

func (p *page) rewrite() error {
	old, err := os.ReadFile(p.path)
	if err != nil {
		return err
	}
	var text strings.Builder
	var number, blocks int
	var opened int // the line of the block that is being replaced, if one is
	for line := range strings.Lines(string(old)) {
		number++
		trimmed := strings.TrimSpace(line)
		directive, starts := strings.CutPrefix(trimmed, blockStart)
		if starts && opened > 0 {
			break
		}
		if trimmed == blockEnd {
			opened = 0
		}
		if opened == 0 {
			text.WriteString(line)
		}
		if starts {
			block, err := p.block(strings.Fields(strings.TrimSuffix(directive, "-->")))
			if err != nil {
				return fmt.Errorf("%s:%d: %w", p.path, number, err)
			}
			fmt.Fprintf(&text, "\n%s\n", block)
			opened = number
			blocks++
		}
	}
	if opened > 0 {
		return fmt.Errorf("%s:%d: the block has no %s", p.path, opened, blockEnd)
	}
	if blocks == 0 {
		return fmt.Errorf("%s has no line that begins with %s", p.path, blockStart)
	}
	for path, svg := range p.charts {
		err = errors.Join(err, os.WriteFile(path, svg, 0o666))
	}
	return errors.Join(err, os.WriteFile(p.path, []byte(text.String()), 0o666))
}

// blockOperands has, for each kind of block, the number of words before its results.
var blockOperands = map[string]int{"ratios": 1, "leads": 1, "cpu": 0, "latency": 0, "conditions": 0, "chart": 2}

func (p *page) block(words []string) (string, error) {
	if len(words) == 0 {
		return "", errors.New("the block is empty")
	}
	kind, words := words[0], words[1:]
	operands, known := blockOperands[kind]
	if !known || len(words) <= operands || kind == "chart" && len(words) > operands+1 {
		return "", fmt.Errorf("%q with %q is no block: see percore bench page --help", kind, words)
	}
	var all []*result.Summary
	for _, name := range words[operands:] {
		s, err := p.summary(name)
		if err != nil {
			return "", err
		}
		all = append(all, s)
	}
	switch kind {
	case "ratios":
		return report.Ratios(words[0], all...)
	case "leads":
		return report.Leads(words[0], all...)
	case "cpu":
		return report.CPU(all...)
	case "latency":
		return report.Latencies(all...)
	case "conditions":
		return report.Conditions(all...), nil
	}
	return p.chart(words[0], words[1], all[0])
}

func (p *page) chart(id, file string, s *result.Summary) (string, error) {
	if !filepath.IsLocal(file) || filepath.Ext(file) != ".svg" {
		return "", fmt.Errorf("the chart's file is %q: want a name that ends in .svg, beside or below the page", file)
	}
	var svg bytes.Buffer
	if err := report.SVG(&svg, s, id); err != nil {
		return "", err
	}
	p.charts[filepath.Join(filepath.Dir(p.path), file)] = svg.Bytes()
	return fmt.Sprintf("![%s](%s)\n", strings.ReplaceAll(id, "-", " "), file), nil
}

func (p *page) summary(name string) (*result.Summary, error) {
	if s := p.summaries[name]; s != nil {
		return s, nil
	}
	file, err := readResult(filepath.Join(p.results, name+".json"))
	if err != nil {
		return nil, err
	}
	p.summaries[name], err = result.Summarize(file)
	return p.summaries[name], err
}

package check

import (
	"go/token"
	"slices"
	"strings"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/ssa"
)

// Blocking reports calls that block a core.
var Blocking = &analysis.Analyzer{
	Name:     "blocking",
	Doc:      "report calls that block a core, in code that runs on a task",
	Requires: []*analysis.Analyzer{summaries},
	Run:      runBlocking,
}

func runBlocking(pass *analysis.Pass) (any, error) {
	p := programOf(pass)
	reported := map[token.Pos]bool{}
	for _, fn := range p.funcs {
		if !p.onTask(fn) {
			continue
		}
		for _, e := range p.effects[fn] {
			remedy := ""
			switch e.kind {
			case blocks:
				remedy = e.Remedy
			case streams, streamsConn:
				remedy = p.remedyForParam(e)
			}
			if remedy == "" || reported[e.pos] || remedy == useFS && p.inTest(e.pos) {
				continue
			}
			reported[e.pos] = true
			p.report(pass, e.pos, "%s blocks the core and all its tasks%s: %s", e.Chain[0], through(e.Chain), remedy)
		}
	}
	return nil, nil
}

func through(chain []string) string {
	if len(chain) < 2 {
		return ""
	}
	return " (" + strings.Join(chain, " -> ") + ")"
}

// onTask reports whether fn is the place to report its own blocking.
func (p *program) onTask(fn *ssa.Function) bool {
	if p.polled[fn] {
		return true
	}
	waits := slices.ContainsFunc(p.effects[fn], func(e effect) bool { return e.kind == awaits })
	if !p.tasks[fn] {
		// It awaits with a task that a struct keeps, and no caller here answers for it.
		return waits && fn.Parent() == nil && !p.borrowed[fn]
	}
	// A goroutine may be given a task in order to start others.
	return !p.elsewhere[fn] || p.borrowed[fn] || waits
}

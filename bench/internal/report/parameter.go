package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/percore/percore/bench/internal/result"
)

// A parameter is one dimension of a load.
type parameter struct {
	name   string
	take   func(*result.Load) int // returns the value and clears it in the load
	tick   func(float64) string
	phrase func(int) string
	usual  int // a value that goes without saying
}

func take[T ~int | ~int64](p *T) int {
	v := *p
	*p = 0
	return int(v)
}

var parameters = []parameter{
	{"connections", func(l *result.Load) int { return take(&l.Connections) }, count,
		func(v int) string { return plural(v, "connection") }, 0},
	{"idle connections", func(l *result.Load) int { return take(&l.IdleConnections) }, count,
		func(v int) string { return fmt.Sprint(v, " idle") }, 0},
	{"message size", func(l *result.Load) int { return take(&l.MessageSize) }, size,
		func(v int) string { return round(size(float64(v))) }, 0},
	{"pipelining depth", func(l *result.Load) int { return take(&l.Depth) }, count,
		func(v int) string { return fmt.Sprint("depth ", v) }, 1},
	{"work per request", func(l *result.Load) int { return take(&l.Work) }, nanos,
		func(v int) string { return duration(time.Duration(v)) + " of work" }, 0},
	{"cores", func(l *result.Load) int { return take(&l.Cores) }, count,
		func(v int) string { return plural(v, "core") }, 0},
	{"rate", func(l *result.Load) int { return take(&l.Rate) }, requestRate,
		func(v int) string { return fmt.Sprintf("open loop at %d/s", v) }, 0},
}

// describe names a load, leaving out the parameters that are cleared.
func describe(l result.Load) string {
	parts := []string{string(l.Workload)}
	for _, p := range parameters {
		if v := p.take(&l); v != 0 && v != p.usual {
			parts = append(parts, p.phrase(v))
		}
	}
	return strings.Join(append(parts, options(l.Options)...), ", ")
}

// brief names a load by how it differs from its workload's usual one.
func brief(l result.Load) string {
	parts, usual := []string{string(l.Workload)}, l.Workload.Usual()
	for _, p := range parameters {
		if v := p.take(&l); v != p.take(&usual) {
			parts = append(parts, p.phrase(v))
		}
	}
	return strings.Join(append(parts, options(l.Options)...), ", ")
}

func options(o result.Options) (phrases []string) {
	if o.Browser {
		phrases = append(phrases, "browser heads")
	}
	if o.HTTPS {
		phrases = append(phrases, "TLS")
	}
	if o.Reconnect {
		phrases = append(phrases, "a connection per request")
	}
	if o.AccessLog {
		phrases = append(phrases, "access log")
	}
	return phrases
}

// A sweep is two or more scenarios that differ in one parameter alone.
type sweep struct {
	parameter
	rest   result.Load
	tables []result.Table // in rising order of the parameter
}

func (s sweep) value(t result.Table) float64 { return float64(s.take(&t.Load)) }

func sweeps(tables []result.Table) []sweep {
	var all []sweep
	for _, p := range parameters {
		index := map[result.Load]int{}
		for _, t := range tables {
			// Closed loops sweep anything but the rate, open loops only the rate.
			if t.OpenLoop() != (p.name == "rate") {
				continue
			}
			rest := t.Load
			p.take(&rest)
			i, ok := index[rest]
			if !ok {
				i, index[rest] = len(all), len(all)
				all = append(all, sweep{parameter: p, rest: rest})
			}
			all[i].tables = append(all[i].tables, t)
		}
	}
	for _, s := range all {
		slices.SortFunc(s.tables, func(a, b result.Table) int { return cmp.Compare(s.value(a), s.value(b)) })
	}
	return slices.DeleteFunc(all, func(s sweep) bool { return len(s.tables) < 2 })
}

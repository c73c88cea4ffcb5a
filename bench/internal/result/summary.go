package result

import (
	"fmt"
	"slices"
	"strings"
)

// A Summary is a File with everything that follows from it.
type Summary struct {
	*File
	Tables     []Table    // one for each scenario, in order
	Capacities []Capacity // only if Settings.P99Limit is set
	Verdicts   []Verdict  // one for each workload
}

// A Table compares the contenders under one load. The baseline is the first
// complete epoll contender or, failing that, the first row.
type Table struct {
	Load
	Baseline string
	Rows     []Row
}

// Summarize derives the statistics of f. It refuses what [Read] would refuse.
func Summarize(f *File) (*Summary, error) {
	if err := f.validate(); err != nil {
		return nil, fmt.Errorf("invalid result: %w", err)
	}
	s := &Summary{File: f}
	for _, scenario := range f.Scenarios {
		t, err := f.tabulate(scenario)
		if err != nil {
			return nil, err
		}
		s.Tables = append(s.Tables, t)
	}
	s.Capacities, s.Verdicts = s.capacities(), s.verdicts()
	return s, nil
}

func (f *File) tabulate(s Scenario) (Table, error) {
	t := Table{Load: s.Load}
	for _, run := range s.Runs {
		c := f.Contenders[slices.IndexFunc(f.Contenders, func(c Contender) bool { return c.Name == run.Contender })]
		row, err := newRow(c, run.Rounds, s.Load, len(f.Settings.LoadCPUs))
		if err != nil {
			return Table{}, err
		}
		t.Rows = append(t.Rows, row)
	}
	base := t.complete(epoll)
	if base == nil {
		base = &t.Rows[0]
	}
	t.Baseline = base.Name
	for i := range t.Rows {
		row := &t.Rows[i]
		if row != base {
			row.Ratio = compare(row, base, t.Load)
		}
		if full := t.complete(row.family()); full != nil && row.Without != "" {
			row.Ablation = compare(row, full, t.Load)
		}
	}
	return t, nil
}

// Row returns the named contender's row, or nil if it did not run.
func (t Table) Row(name string) *Row {
	return t.first(func(r Row) bool { return r.Name == name })
}

// complete returns the first row of a backend family with no feature turned off.
func (t Table) complete(family string) *Row {
	return t.first(func(r Row) bool { return family != "" && r.family() == family && r.Without == "" })
}

func (t Table) first(match func(Row) bool) *Row {
	if i := slices.IndexFunc(t.Rows, match); i >= 0 {
		return &t.Rows[i]
	}
	return nil
}

// The backend families.
const (
	ioUring = "io_uring"
	epoll   = "epoll"
)

func (c Contender) family() string {
	switch {
	case c.Backend == epoll:
		return epoll
	case strings.HasPrefix(c.Backend, ioUring):
		return ioUring
	}
	return ""
}

package result

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// A Summary is a File with everything that follows from it.
type Summary struct {
	*File
	Tables     []Table    // one for each scenario, in order
	Capacities []Capacity // only if Settings.P99Limit is set
}

// A Table compares the contenders under one load. The baseline is the first
// complete epoll contender or, failing that, the first row.
type Table struct {
	Load
	Baseline string
	Rows     []Row
	// Verdicts answer the run's questions under this load.
	Verdicts []Verdict
	// Others and Stolen are the shares of the benchmark's CPUs that went to other
	// processes and to the hypervisor. Each is zero unless it is enough to matter.
	Others, Stolen float64

	looks int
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
	s.Capacities = s.capacities()
	return s, nil
}

func (f *File) tabulate(s Scenario) (Table, error) {
	t := Table{Load: s.Load, looks: f.Settings.Looks}
	if d := s.Disturbance; d != nil {
		t.Others = shareFrom(disturbingOthers, d.Others, d.Available)
		t.Stolen = shareFrom(disturbingSteal, d.Stolen, d.Available)
	}
	shared := len(s.Runs[0].Rounds)
	for _, run := range s.Runs {
		shared = min(shared, len(run.Rounds))
	}
	for _, run := range s.Runs {
		c := f.Contenders[slices.IndexFunc(f.Contenders, func(c Contender) bool { return c.Name == run.Contender })]
		row, err := newRow(c, run.Rounds, shared, s.Load, f.Settings)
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
			row.Ratio = t.Compare(row, base)
		}
		if full := t.complete(row.family()); full != nil && row.Without != "" {
			row.Ablation = t.Compare(row, full)
		}
	}
	t.Verdicts = f.verdicts(t)
	return t, nil
}

// These shares of the CPUs disturb a run. Others include the kernel's own threads,
// to which the benchmark gives some work.
const disturbingOthers, disturbingSteal = 0.10, 0.05

// shareFrom returns part/whole, or zero if that is below least.
func shareFrom(least float64, part, whole time.Duration) float64 {
	share := float64(part) / float64(whole)
	if share < least {
		return 0
	}
	return min(share, 1)
}

// CPUs returns those of the server and the load together, in order.
func (s Settings) CPUs() []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.ServerCPUs, s.LoadCPUs))))
}

// Throttled reports whether a quota allowed less than the CPUs that were used.
func (s Settings) Throttled() bool { return s.CPUQuota > 0 && s.CPUQuota < float64(len(s.CPUs())) }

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

package result

import (
	"errors"
	"fmt"
)

func (f *File) validate() error {
	if s := f.Settings; min(s.Spin, s.Warmup, s.P99Limit) < 0 {
		return errors.New("settings: a duration is negative")
	}
	if s := f.Settings; s.Looks < 0 || s.Looks > MaxLooks || s.CPUQuota < 0 {
		return fmt.Errorf("settings: looks must be from 0 to %d, and cpu_quota must not be negative", MaxLooks)
	}
	if len(f.Settings.LoadCPUs) == 0 {
		return errors.New("settings: load_cpus is empty")
	}
	listed := map[string]bool{}
	for _, c := range f.Contenders {
		switch {
		case c.Name == "":
			return errors.New("a contender has no name")
		case listed[c.Name]:
			return fmt.Errorf("contender %q is listed twice", c.Name)
		case c.Backend != "" && c.family() == "":
			return fmt.Errorf("contender %q has the unknown backend %q", c.Name, c.Backend)
		}
		listed[c.Name] = true
	}
	seen := map[Load]int{}
	for i, s := range f.Scenarios {
		if first, ok := seen[s.Load]; ok {
			return fmt.Errorf("scenario %d repeats the load of scenario %d", i+1, first+1)
		}
		seen[s.Load] = i
		if err := s.validate(listed); err != nil {
			return fmt.Errorf("scenario %d: %w", i+1, err)
		}
	}
	return nil
}

func (s Scenario) validate(listed map[string]bool) error {
	switch {
	case s.Workload.Check() != nil:
		return fmt.Errorf("unknown workload %q", s.Workload)
	case min(s.Connections, s.Depth, s.Cores) < 1:
		return errors.New("connections, depth and cores must be at least 1")
	case min(s.IdleConnections, s.MessageSize, s.Rate) < 0 || s.Work < 0:
		return errors.New("idle_connections, message_bytes, work_ns and rate must not be negative")
	case s.Disturbance != nil && (s.Disturbance.Available <= 0 || min(s.Disturbance.Others, s.Disturbance.Stolen) < 0):
		return errors.New("disturbance: available_ns must be positive, and the rest not negative")
	case len(s.Runs) == 0:
		return errors.New("it has no runs")
	}
	ran := map[string]bool{}
	for _, run := range s.Runs {
		switch {
		case !listed[run.Contender]:
			return fmt.Errorf("contender %q is not listed in contenders", run.Contender)
		case ran[run.Contender]:
			return fmt.Errorf("contender %q has two runs", run.Contender)
		case len(run.Rounds) == 0:
			return fmt.Errorf("contender %q has no rounds", run.Contender)
		}
		ran[run.Contender] = true
		for i, r := range run.Rounds {
			if err := r.validate(); err != nil {
				return fmt.Errorf("contender %q, round %d: %w", run.Contender, i+1, err)
			}
		}
	}
	return nil
}

func (r Round) validate() error {
	switch {
	case r.Duration <= 0:
		return errors.New("duration_ns must be positive")
	case min(r.Requests, r.Bytes, r.Errors) < 0 || negative(r.KernelEntries) || negative(r.ResidentBytes):
		return errors.New("a count is negative")
	case min(r.LoadCPU, r.ServerUser, r.ServerKernel) < 0 || negative(r.ServerCPU):
		return errors.New("a CPU time is negative")
	case r.Latency == "":
		return nil
	}
	if _, err := r.Latency.decode(); err != nil {
		return fmt.Errorf("latency histogram: %w", err)
	}
	return nil
}

func negative[T ~int64](p *T) bool { return p != nil && *p < 0 }

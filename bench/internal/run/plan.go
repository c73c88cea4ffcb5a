// Package run runs the benchmark: it starts each contender as a process on
// CPUs of its own, and gives them the same load in short alternating rounds.
package run

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/percore/percore/bench/internal/payload"
	"github.com/percore/percore/bench/internal/result"
	"github.com/percore/percore/core"
)

// A Plan says what to measure. Every combination of its lists is a scenario, and
// an empty list means the workload's usual value.
type Plan struct {
	Workloads                               []result.Workload
	Connections, Idle, Sizes, Depths, Cores []int
	Work                                    []time.Duration
	// Options apply to the workloads that have a use for them.
	Options result.Options
	// Rates are those of open loops, in requests per second; zero is the closed loop.
	Rates []int
	// P99Limit asks for the highest rate that keeps p99 within it. Without
	// Rates, a ladder of them is derived from the closed loop's peak.
	P99Limit time.Duration

	// Servers are the built-in contenders. Empty means all that can run here.
	Servers []string
	// Commands are "NAME=COMMAND": shell commands that serve on {port}.
	Commands []string
	// Remotes are "NAME=ADDRESS": servers that are already running. They
	// replace every other contender.
	Remotes []string
	// Ablate adds io_uring without each of its features.
	Ablate bool
	// Spin is for every backend alike. Zero means none.
	Spin time.Duration
	// CountSyscalls counts every contender's system calls in the kernel.
	CountSyscalls bool

	Rounds           int
	Warmup, Duration time.Duration
	// ExtraTime is what the whole run may spend on undecided verdicts.
	ExtraTime   time.Duration
	LoadBackend core.Backend

	// Self is the command that runs serve.Child, given the spec as one more argument.
	Self []string
	// Progress is told how the run is going.
	Progress io.Writer
}

const (
	maxScenarios = 1000
	maxDatagram  = 65507
	// ablationSpin is the runtime's default, so that taking it away shows something.
	ablationSpin = 50 * time.Microsecond
)

func (p *Plan) check() error {
	within := func(what string, values []int, low, high int) error {
		for _, v := range values {
			if v < low || v > high {
				return fmt.Errorf("%s is %d: want %d to %d", what, v, low, high)
			}
		}
		return nil
	}
	for _, w := range p.Workloads {
		if err := w.Check(); err != nil {
			return err
		}
	}
	switch {
	case p.Duration < time.Millisecond || p.Duration > time.Hour:
		return fmt.Errorf("the duration of a round is %v: want 1ms to 1h", p.Duration)
	case min(p.Warmup, p.Spin, p.P99Limit, p.ExtraTime) < 0:
		return errors.New("the warm-up, the spin, the extra time and the p99 limit cannot be negative")
	case slices.ContainsFunc(p.Work, func(d time.Duration) bool { return d < 0 || d > time.Second }):
		return errors.New("the work for each request must be from 0 to 1s")
	}
	return cmp.Or(
		within("the number of connections", p.Connections, 1, 1_000_000),
		within("the number of idle connections", p.Idle, 0, 1_000_000),
		within("the message size", p.Sizes, 1, payload.MaxSpan),
		within("the depth", p.Depths, 1, 4096),
		within("the number of cores", p.Cores, 1, 1024),
		within("the rate", p.Rates, 0, 100_000_000),
		within("the number of rounds", []int{p.Rounds}, 1, 1000),
	)
}

func orElse[T any](list []T, usual ...T) []T {
	if len(list) == 0 {
		return usual
	}
	return list
}

// loads returns the scenarios. A parameter that a workload has no use for keeps
// its usual value there.
func (p *Plan) loads() ([]result.Load, error) {
	if err := p.check(); err != nil {
		return nil, err
	}
	var all []result.Load
	for _, w := range orElse(p.Workloads, result.Echo, result.Proxy, result.HTTP) {
		depths, work, idle := p.Depths, p.Work, p.Idle
		usual := w.Usual()
		switch w {
		case result.HTTP, result.HTTPProxy:
			depths, work = nil, nil
			usual.Options = p.Options
			usual.AccessLog = p.Options.AccessLog && w == result.HTTPProxy
		case result.Proxy:
			work = nil
			usual.Reconnect = p.Options.Reconnect
			if usual.Reconnect {
				depths = nil
			}
		case result.Stream:
			work = nil
		case result.Churn:
			depths = nil
		case result.UDP:
			depths, work, idle = nil, nil, nil
			if size := slices.Max(orElse(p.Sizes, 0)); size > maxDatagram {
				return nil, fmt.Errorf("the message size is %d: a datagram holds at most %d", size, maxDatagram)
			}
		case result.FileIO:
			depths, work = nil, nil
		}
		loads := []result.Load{usual}
		loads = vary(loads, p.Cores, func(l *result.Load, v int) { l.Cores = v })
		loads = vary(loads, p.Connections, func(l *result.Load, v int) { l.Connections = v })
		loads = vary(loads, idle, func(l *result.Load, v int) { l.IdleConnections = v })
		loads = vary(loads, p.Sizes, func(l *result.Load, v int) { l.MessageSize = v })
		loads = vary(loads, depths, func(l *result.Load, v int) { l.Depth = v })
		loads = vary(loads, work, func(l *result.Load, v time.Duration) { l.Work = v })
		loads = vary(loads, p.Rates, func(l *result.Load, v int) { l.Rate = v })
		for _, l := range loads {
			if !slices.Contains(all, l) {
				all = append(all, l)
			}
		}
		if len(all) > maxScenarios || len(loads) > maxScenarios {
			return nil, fmt.Errorf("the lists make more than %d scenarios", maxScenarios)
		}
	}
	return all, p.checkOptions(all)
}

// checkOptions refuses an option that would change nothing, since the result
// would pass for what was asked.
func (p *Plan) checkOptions(loads []result.Load) error {
	for _, option := range []struct {
		set     func(result.Options) bool
		problem string
	}{
		{func(o result.Options) bool { return o.Browser }, "--browser needs the workload http or http-proxy"},
		{func(o result.Options) bool { return o.HTTPS }, "--tls needs the workload http or http-proxy; the workload tls is an echo over TLS"},
		{func(o result.Options) bool { return o.Reconnect }, "--reconnect needs the workload proxy, http or http-proxy; churn is an echo that reconnects"},
		{func(o result.Options) bool { return o.AccessLog }, "--access-log needs the workload http-proxy"},
	} {
		if option.set(p.Options) && !slices.ContainsFunc(loads, func(l result.Load) bool { return option.set(l.Options) }) {
			return errors.New(option.problem)
		}
	}
	return nil
}

// vary returns each of loads with each of values. It stops past maxScenarios.
func vary[T any](loads []result.Load, values []T, set func(*result.Load, T)) []result.Load {
	var varied []result.Load
	for _, l := range loads {
		for _, v := range values {
			set(&l, v)
			if len(varied) <= maxScenarios {
				varied = append(varied, l)
			}
		}
	}
	return orElse(varied, loads...)
}

// ladder returns the open loops that follow the closed loop s, at fractions of
// the best contender's peak.
func ladder(s result.Scenario) []result.Load {
	var peak float64
	for _, run := range s.Runs {
		var requests, seconds float64
		for _, r := range run.Rounds {
			requests, seconds = requests+float64(r.Requests), seconds+r.Duration.Seconds()
		}
		peak = max(peak, requests/seconds)
	}
	var rates []int
	for _, share := range []float64{0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 1} {
		rates = append(rates, max(int(peak*share)/10*10, 10))
	}
	return vary([]result.Load{s.Load}, slices.Compact(rates), func(l *result.Load, v int) { l.Rate = v })
}

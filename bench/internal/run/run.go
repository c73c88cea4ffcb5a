package run

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/percore/percore/bench/internal/result"
	"github.com/percore/percore/bench/internal/serve"
	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/host"
	"github.com/percore/percore/net"
)

// A runner carries out a Plan. Its own process is the load side.
type runner struct {
	Plan
	load       *core.Runtime
	upstream   int // the port of the echo behind the relays
	serverCPUs []int
	all        []*contender
}

// Run measures what plan asks for. If ctx ends or a scenario fails, it returns
// the scenarios that were complete beside the error.
func Run(ctx context.Context, plan Plan) (*result.File, error) {
	if plan.Ablate {
		plan.Spin = cmp.Or(plan.Spin, ablationSpin)
	}
	loads, err := plan.loads()
	if err != nil {
		return nil, err
	}
	if err := plan.checkDescriptors(loads); err != nil {
		return nil, err
	}
	r := &runner{Plan: plan}
	file := &result.File{Started: time.Now(), Machine: result.ThisMachine()}
	r.all, file.Skipped, err = plan.contenders(ctx, loads)
	if err != nil {
		return nil, err
	}
	for _, c := range r.all {
		file.Contenders = append(file.Contenders, c.Contender)
	}
	for _, skip := range file.Skipped {
		fmt.Fprintf(r.Progress, "skipping %s: %s\n", skip.Name, skip.Reason)
	}
	file.Settings, err = r.startLoad(ctx)
	if r.load != nil {
		stop, cancel := context.WithCancel(ctx)
		cancel()
		defer r.load.Shutdown(stop) //nolint:errcheck // its tasks all heed an abort
	}
	for i := 0; i < len(loads) && err == nil; i++ {
		var s result.Scenario
		s, err = r.scenario(ctx, loads[i], fmt.Sprintf("[%d/%d]", i+1, len(loads)))
		if err != nil || len(s.Runs) == 0 {
			continue
		}
		file.Scenarios = append(file.Scenarios, s)
		if plan.P99Limit > 0 && len(plan.Rates) == 0 && !s.OpenLoop() {
			loads = slices.Insert(loads, i+1, ladder(s)...)
		}
	}
	return file, err
}

func (p *Plan) checkDescriptors(loads []result.Load) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	for _, l := range loads {
		need := l.Connections + l.IdleConnections
		if l.Workload.Relayed() && len(p.Remotes) == 0 {
			need *= 2
		}
		need += 100
		if uint64(need) > limit.Cur {
			return fmt.Errorf("%s with %d connections needs %d descriptors, and the limit is %d: raise ulimit -n",
				l.Workload, l.Connections+l.IdleConnections, need, limit.Cur)
		}
	}
	return nil
}

// startLoad divides the CPUs, and starts the load side on its share.
func (r *runner) startLoad(ctx context.Context) (result.Settings, error) {
	settings := result.Settings{Spin: r.Spin, Warmup: r.Warmup, P99Limit: r.P99Limit}
	_, cpus, err := host.Affinity()
	if err != nil {
		return settings, err
	}
	cores := slices.Max(orElse(r.Cores, 1))
	settings.LoadCPUs = cpus
	if len(r.Remotes) == 0 {
		// The load side does as much as an echo server, or twice that behind a relay.
		const loadShare = 3
		r.serverCPUs = cpus[:min(cores, len(cpus))]
		rest := cpus[min(cores, len(cpus)-1):]
		settings.ServerCPUs, settings.LoadCPUs = r.serverCPUs, rest[:min(len(rest), loadShare*cores)]
	}
	config := core.Config{
		Placement: core.OnCPUs(settings.LoadCPUs...), Backend: cmp.Or(r.LoadBackend, core.Auto), StallThreshold: -1,
	}
	if slices.Contains(r.serverCPUs, settings.LoadCPUs[0]) {
		config.Spin = -1
	}
	r.load, err = core.Start(config)
	if err != nil {
		return settings, err
	}
	settings.LoadBackend = string(r.load.Backend().Name)
	return settings, r.startUpstream(ctx)
}

func (r *runner) startUpstream(ctx context.Context) error {
	for _, c := range r.load.Cores() {
		listening, ready := context.WithCancel(ctx)
		h := c.Go(func(t *core.Task) error {
			return serve.Accept(t, "127.0.0.1:0", func(a net.Addr) {
				r.upstream = a.(*net.TCPAddr).Port
				ready()
			}, new(serve.Spec).Echo)
		})
		_, err := future.BlockOn(listening, h.Join())
		ready()
		if h.Finished() || ctx.Err() != nil {
			return err
		}
	}
	return nil
}

// An entrant is a contender in one scenario.
type entrant struct {
	*contender
	process  *process // nil if remote
	rounds   []result.Round
	troubled bool
}

func (r *runner) scenario(ctx context.Context, l result.Load, label string) (result.Scenario, error) {
	s := result.Scenario{Load: l}
	var entrants []*entrant
	for _, c := range r.all {
		if !c.serves(l) {
			continue
		}
		e := &entrant{contender: c}
		entrants = append(entrants, e)
		if c.remote == "" {
			var err error
			e.process, err = r.launch(ctx, c, l, r.serverCPUs[:min(l.Cores, len(r.serverCPUs))])
			if err != nil {
				return s, err
			}
			defer e.process.kill()
			e.process.signal(syscall.SIGSTOP) // so that one that spins costs the others nothing
		}
	}
	fmt.Fprintf(r.Progress, "%s %s, %d x %d B ", label, l.Workload, l.Connections, l.MessageSize)
	if l.OpenLoop() {
		fmt.Fprintf(r.Progress, "at %d/s ", l.Rate)
	}
	var troubles strings.Builder
	defer func() { fmt.Fprintf(r.Progress, "\n%s", &troubles) }()
	for round := range r.Rounds {
		for i := range entrants {
			e := entrants[(i+round)%len(entrants)] // nobody is always first
			trouble, err := r.measure(ctx, e, l)
			if err != nil {
				return s, fmt.Errorf("contender %s: %w", e.Name, err)
			}
			if trouble != nil && !e.troubled {
				e.troubled = true
				fmt.Fprintf(&troubles, "  first error of %s: %v\n", e.Name, trouble)
			}
		}
		fmt.Fprint(r.Progress, ".")
	}
	for _, e := range entrants {
		s.Runs = append(s.Runs, result.Run{Contender: e.Name, Rounds: e.rounds})
	}
	return s, nil
}

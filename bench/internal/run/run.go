package run

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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
	file       *result.File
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
	file := &result.File{Started: time.Now(), Machine: result.ThisMachine()}
	r := &runner{Plan: plan, file: file}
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
	file.Settings, err = r.startLoad()
	if r.load != nil {
		stop, cancel := context.WithCancel(ctx)
		cancel()
		defer r.load.Shutdown(stop) //nolint:errcheck // its tasks all heed an abort
	}
	extra := plan.ExtraTime
	for i := 0; i < len(loads) && err == nil; i++ {
		var s result.Scenario
		var spent time.Duration
		s, spent, err = r.scenario(ctx, loads[i], fmt.Sprintf("[%d/%d]", i+1, len(loads)), extra/time.Duration(len(loads)-i))
		extra -= spent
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
func (r *runner) startLoad() (result.Settings, error) {
	settings := result.Settings{Spin: r.Spin, Warmup: r.Warmup, P99Limit: r.P99Limit, CPUQuota: host.This.Quota()}
	if r.ExtraTime > 0 && r.Rounds >= result.MinRoundsToLookAgain {
		settings.Looks = result.MaxLooks
	}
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
	return settings, nil
}

// startUpstream serves what the relays of l connect to, on the load's cores.
// The caller must call stop, even after an error.
func (r *runner) startUpstream(ctx context.Context, l result.Load) (port int, stop func(), err error) {
	spec := &serve.Spec{Load: result.Load{MessageSize: l.MessageSize}}
	server := spec.WebServer()
	address := loopback(0) // the cores of a runtime share the port that the first is given
	var handles []*core.JoinHandle[struct{}]
	stop = func() {
		for _, h := range handles {
			h.Abort()
			_, _ = future.BlockOn(ctx, h.Join())
		}
	}
	for _, c := range r.load.Cores() {
		listening, ready := context.WithCancel(ctx)
		bound := make(chan int, 1)
		listens := func(a net.Addr) {
			bound <- a.(*net.TCPAddr).Port
			ready()
		}
		h := c.Go(func(t *core.Task) error {
			if l.Workload.IsHTTP() {
				return serve.ServeHTTP(t, address, listens, server)
			}
			return serve.Accept(t, address, listens, spec.Echo)
		})
		handles = append(handles, h)
		_, err := future.BlockOn(listening, h.Join())
		ready()
		if len(bound) == 0 {
			return 0, stop, err
		}
		port = <-bound
	}
	return port, stop, nil
}

package main

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/percore/percore/internal/bench"
	"github.com/percore/percore/internal/bench/result"
)

func newBenchCommand() *cobra.Command {
	var run benchRun
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Compare io_uring, epoll and other servers on this machine",
		Long: "Bench gives each contender the same load, in short alternating rounds, and checks\n" +
			"every byte. With no flags it measures echo and proxy in under a minute. Flags that\n" +
			"take a list are swept: each combination is a scenario.",
		Example: "  percore bench\n" +
			"  percore bench --workload echo --connections 1,64,1000 --html report.html\n" +
			"  percore bench --workload proxy --p99 1ms --json result.json\n" +
			"  percore bench --workload echo --command 'mine=./server --port {port}'",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return run.execute(cmd) },
	}
	run.addLoadFlags(cmd)
	flags, plan := cmd.Flags(), &run.plan
	flags.IntSliceVar(&plan.Cores, "cores", nil, "give each server `N` cores, a list (default 1)")
	flags.DurationSliceVar(&plan.Work, "work", nil, "have the server compute for a `DURATION` per request, a list")
	flags.StringSliceVar(&plan.Servers, "contenders", nil,
		"measure these `NAMES`: a backend, go-net, haproxy, haproxy-spin, haproxy-splice or nginx\n"+
			"(default: io_uring, epoll, go-net, haproxy and nginx, as far as they run here)")
	flags.StringArrayVar(&plan.Commands, "command", nil,
		"add the contender `NAME=COMMAND`, which serves on 127.0.0.1:{port} with {cores} cores,\n"+
			"and relays to 127.0.0.1:{upstream} if that is in it; repeatable")
	flags.BoolVar(&plan.Ablate, "ablate", false, "also measure io_uring without multishot, buffer ring, deferred task work and spin")
	flags.DurationVar(&plan.Spin, "spin", 0, "let every backend poll for up to a `DURATION` before it sleeps")
	flags.BoolVar(&plan.CountSyscalls, "count-syscalls", false, "count the kernel entries of every contender (needs root and tracefs)")
	cmd.AddCommand(newBenchServeCommand(), newBenchLoadCommand(), newBenchReportCommand())
	return cmd
}

func newBenchLoadCommand() *cobra.Command {
	var run benchRun
	cmd := &cobra.Command{
		Use:   "load NAME=ADDRESS...",
		Short: "Measure servers that are already running, as on another machine",
		Long: "Load applies one workload to servers started with \"percore bench serve\", or to any\n" +
			"that echo. It cannot see their CPU time, kernel entries or memory.",
		Example: "  percore bench load io_uring=192.0.2.1:7001 epoll=192.0.2.1:7002",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(run.workloads) > 1 {
				return errors.New("a running server serves one workload: give --workload only one")
			}
			if len(run.workloads) == 0 {
				run.workloads = []string{string(result.Echo)}
			}
			run.plan.Remotes = args
			return run.execute(cmd)
		},
	}
	run.addLoadFlags(cmd)
	return cmd
}

// A benchRun holds the flags of a command that measures.
type benchRun struct {
	plan      bench.Plan
	workloads []string
	output    benchOutput
}

func (r *benchRun) addLoadFlags(cmd *cobra.Command) {
	flags, plan := cmd.Flags(), &r.plan
	flags.SortFlags = false
	flags.StringSliceVar(&r.workloads, "workload", nil, "run these `NAMES`: echo, proxy, stream, churn, udp, tls or file (default echo,proxy)")
	flags.IntSliceVar(&plan.Connections, "connections", nil, "load `N` connections, a list (default 64; 8 for stream)")
	flags.IntSliceVar(&plan.Idle, "idle", nil, "hold `N` more connections open and silent, a list")
	flags.IntSliceVar(&plan.Sizes, "size", nil, "send messages of `BYTES`, a list (default 128; 262144 for stream, 4096 for file)")
	flags.IntSliceVar(&plan.Depths, "depth", nil, "keep `N` requests in flight on a connection, a list (default 1)")
	flags.IntSliceVar(&plan.Rates, "rate", nil, "offer `N` requests a second in an open loop, a list; 0 is the closed loop (default 0)")
	flags.DurationVar(&plan.P99Limit, "p99", 0, "find the highest rate that keeps p99 within a `DURATION`")
	flags.IntVar(&plan.Rounds, "rounds", 15, "measure each contender `N` times")
	flags.DurationVar(&plan.Duration, "duration", 200*time.Millisecond, "time each round for a `DURATION`")
	flags.DurationVar(&plan.Warmup, "warmup", 50*time.Millisecond, "load for a `DURATION` before each round")
	flags.TextVar(&plan.LoadBackend, "load-backend", plan.LoadBackend, "run the load generator on the backend `NAME` (default auto)")
	flags.StringVar(&r.output.json, "json", "", "save the raw rounds in `FILE`; - prints them in place of the table")
	r.output.addHTMLFlag(cmd)
}

// execute measures and reports. What was complete is reported even if the run
// fails or is interrupted.
func (r *benchRun) execute(cmd *cobra.Command) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	r.plan.Self, r.plan.Progress = []string{self, "bench", "serve", "--spec"}, cmd.ErrOrStderr()
	for _, name := range r.workloads {
		r.plan.Workloads = append(r.plan.Workloads, workloadNamed(name))
	}
	if err := r.output.check(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	file, err := bench.Run(ctx, r.plan)
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	if file == nil || len(file.Scenarios) == 0 {
		return err
	}
	return errors.Join(err, r.output.write(cmd.OutOrStdout(), file))
}

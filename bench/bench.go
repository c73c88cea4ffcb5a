// Package bench is the command "percore bench": the benchmark, its reports, and
// the soak. docs/bench.md is its manual.
package bench

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/percore/percore/bench/internal/result"
	"github.com/percore/percore/bench/internal/run"
)

// Command returns the command "bench", to be added directly beneath a program's
// root. It starts its servers by running that program as "bench serve", and the
// soak runs it as "proxy".
func Command() *cobra.Command {
	var m measurement
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Compare io_uring, epoll and other servers on this machine",
		Long: "Bench gives each contender the same load, in short alternating rounds, and checks\n" +
			"every byte. With no flags it measures echo, proxy and http in under a minute. Flags\n" +
			"that take a list are swept: each combination is a scenario.",
		Example: "  percore bench\n" +
			"  percore bench --workload echo --connections 1,64,1000 --html report.html\n" +
			"  percore bench --workload proxy --p99 1ms --json result.json\n" +
			"  percore bench --workload http,http-proxy --browser --tls\n" +
			"  percore bench --workload echo --command 'mine=./server --port {port}'",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return m.execute(cmd) },
	}
	m.addLoadFlags(cmd)
	flags, plan := cmd.Flags(), &m.plan
	flags.IntSliceVar(&plan.Cores, "cores", nil, "give each server `N` cores, a list (default 1)")
	flags.DurationSliceVar(&plan.Work, "work", nil, "have the server compute for a `DURATION` per request, a list")
	flags.StringSliceVar(&plan.Servers, "contenders", nil,
		"measure these `NAMES`: a backend, go-net, haproxy, haproxy-spin, haproxy-splice, nginx,\n"+
			"or a backend with -std for a standard HTTP handler (default: all that run here, but for\n"+
			"haproxy's variants)")
	flags.StringArrayVar(&plan.Commands, "command", nil,
		"add the contender `NAME=COMMAND`, which serves on 127.0.0.1:{port} with {cores} cores,\n"+
			"and relays to 127.0.0.1:{upstream} if that is in it; repeatable")
	flags.BoolVar(&plan.Options.AccessLog, "access-log", false, "have each HTTP proxy log every request to a file")
	flags.BoolVar(&plan.Ablate, "ablate", false, "also measure io_uring without multishot, buffer ring, deferred task work and spin")
	flags.DurationVar(&plan.Spin, "spin", 0, "let every backend poll for up to a `DURATION` before it sleeps")
	flags.BoolVar(&plan.CountSyscalls, "count-syscalls", false, "count the kernel entries of every contender (needs root and tracefs)")
	cmd.AddCommand(newServeCommand(), newLoadCommand(), newReportCommand(), newPageCommand(), newSoakCommand(), newParkedCommand())
	return cmd
}

func newLoadCommand() *cobra.Command {
	var m measurement
	cmd := &cobra.Command{
		Use:   "load NAME=ADDRESS...",
		Short: "Measure servers that are already running, as on another machine",
		Long: "Load applies one workload to servers started with \"percore bench serve\", or to any\n" +
			"that echo. It cannot see their CPU time, kernel entries or memory.",
		Example: "  percore bench load io_uring=192.0.2.1:7001 epoll=192.0.2.1:7002",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(m.workloads) > 1 {
				return errors.New("a running server serves one workload: give --workload only one")
			}
			if len(m.workloads) == 0 {
				m.workloads = []string{string(result.Echo)}
			}
			m.plan.Remotes = args
			return m.execute(cmd)
		},
	}
	m.addLoadFlags(cmd)
	return cmd
}

// A measurement holds the flags of a command that measures.
type measurement struct {
	plan      run.Plan
	workloads []string
	output    output
}

func (m *measurement) addLoadFlags(cmd *cobra.Command) {
	flags, plan := cmd.Flags(), &m.plan
	flags.SortFlags = false
	flags.StringSliceVar(&m.workloads, "workload", nil, "run these `NAMES`: echo, proxy, stream, churn, udp, tls, file, http or http-proxy\n(default echo,proxy,http)")
	flags.IntSliceVar(&plan.Connections, "connections", nil, "load `N` connections, a list (default 64; 8 for stream)")
	flags.IntSliceVar(&plan.Idle, "idle", nil, "hold `N` more connections open and silent, a list")
	flags.IntSliceVar(&plan.Sizes, "size", nil, "send messages, or ask for bodies, of `BYTES`, a list (default 128; 262144 for stream, 4096 for file)")
	flags.IntSliceVar(&plan.Depths, "depth", nil, "keep `N` requests in flight on a connection, a list (default 1)")
	flags.BoolVar(&plan.Options.Browser, "browser", false, "send HTTP heads like a browser's, of about 700 bytes")
	flags.BoolVar(&plan.Options.HTTPS, "tls", false, "speak HTTP over TLS 1.3")
	flags.BoolVar(&plan.Options.Reconnect, "reconnect", false, "connect anew for each request of proxy, http and http-proxy")
	flags.IntSliceVar(&plan.Rates, "rate", nil, "offer `N` requests a second in an open loop, a list; 0 is the closed loop (default 0)")
	flags.DurationVar(&plan.P99Limit, "p99", 0, "find the highest rate that keeps p99 within a `DURATION`")
	flags.IntVar(&plan.Rounds, "rounds", 15, "measure each contender `N` times")
	flags.DurationVar(&plan.ExtraTime, "extra-time", 16*time.Second, "spend up to a `DURATION` in all on more rounds for undecided verdicts")
	flags.DurationVar(&plan.Duration, "duration", 100*time.Millisecond, "time each round for a `DURATION`")
	flags.DurationVar(&plan.Warmup, "warmup", 30*time.Millisecond, "load for a `DURATION` before each round")
	flags.TextVar(&plan.LoadBackend, "load-backend", plan.LoadBackend, "run the load generator on the backend `NAME` (default auto)")
	flags.StringVar(&m.output.json, "json", "", "save the raw rounds in `FILE`; - prints them in place of the table")
	m.output.addHTMLFlag(cmd)
}

// execute measures and reports. What was complete is reported even if the run
// fails or is interrupted.
func (m *measurement) execute(cmd *cobra.Command) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	m.plan.Self, m.plan.Progress = []string{self, "bench", "serve", "--spec"}, cmd.ErrOrStderr()
	for _, name := range m.workloads {
		m.plan.Workloads = append(m.plan.Workloads, workloadNamed(name))
	}
	if err := m.output.check(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	file, err := run.Run(ctx, m.plan)
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	if file == nil || len(file.Scenarios) == 0 {
		return err
	}
	return errors.Join(err, m.output.write(cmd.OutOrStdout(), file))
}

package bench

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/percore/percore/bench/internal/result"
	"github.com/percore/percore/bench/internal/serve"
)

func newServeCommand() *cobra.Command {
	var (
		spec               serve.Spec
		workload, fromJSON string
	)
	cmd := &cobra.Command{
		Use:   "serve --listen ADDRESS",
		Short: "Run one contender's server, for \"percore bench load\" on another machine",
		Example: "  percore bench serve --contender io_uring --listen :7001\n" +
			"  percore bench serve --contender epoll --listen :7002",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if fromJSON != "" {
				return serve.Child(cmd.Context(), fromJSON, cmd.InOrStdin(), cmd.OutOrStdout())
			}
			if spec.Listen == "" {
				return errors.New("bench serve needs --listen")
			}
			if spec.Cores < 1 {
				return errors.New("--cores: want a whole number of cores, 1 or more")
			}
			spec.Workload = workloadNamed(workload)
			spec.Server, spec.StandardHandler = strings.CutSuffix(strings.ToLower(spec.Server), serve.StandardSuffix)
			if spec.HTTPS && spec.Workload != result.HTTP {
				return errors.New("--tls needs the workload http")
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return spec.Run(ctx, func(status func() serve.Status) {
				s := status()
				fmt.Fprintf(cmd.OutOrStdout(), "serving %s on %s with %s\n", spec.Workload, s.Address, cmp.Or(string(s.Backend), serve.GoNet))
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&spec.Listen, "listen", "", "serve on `ADDRESS`")
	flags.StringVar(&workload, "workload", string(result.Echo), "serve the workload `NAME`")
	flags.StringVar(&spec.Server, "contender", "io_uring", "serve with `NAME`: a backend, with -std for a standard HTTP handler, or go-net")
	flags.StringVar(&spec.Upstream, "to", "", "for proxy, stream and http-proxy, relay to the server at `ADDRESS`")
	flags.IntVar(&spec.Cores, "cores", 1, "run `N` cores")
	flags.IntVar(&spec.MessageSize, "size", 0, "expect messages of `BYTES`, as the load's --size (default 128; 4096 for file)")
	flags.BoolVar(&spec.HTTPS, "tls", false, "serve http over TLS, with a made-up certificate")
	flags.DurationVar(&spec.Work, "work", 0, "compute for a `DURATION` per request")
	flags.DurationVar(&spec.Spin, "spin", 0, "poll for up to a `DURATION` before sleeping")
	flags.StringVar(&fromJSON, "spec", "", "how bench starts its own servers")
	flags.Lookup("spec").Hidden = true
	return cmd
}

func workloadNamed(name string) result.Workload {
	return result.Workload(strings.ToLower(strings.TrimSpace(name)))
}

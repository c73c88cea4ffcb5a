package bench

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/percore/percore/bench/internal/serve"
)

func newParkedCommand() *cobra.Command {
	var server serve.Parked
	cmd := &cobra.Command{
		Use:   "parked",
		Short: "Run an echo server that holds many sleepers and makes garbage",
		Long:  "Parked is a contender for --command. It shows what the collector does to latency.",
		Example: "  percore bench --workload echo --rate 20000 \\\n" +
			"      --command 'tasks=percore bench parked --listen 127.0.0.1:{port} --kind tasks'",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return server.Run(ctx)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&server.Listen, "listen", "127.0.0.1:7000", "serve on `ADDRESS`")
	flags.StringVar(&server.Kind, "kind", "tasks", "let `KIND` sleep: tasks, futures, or goroutines beside Go's net")
	flags.UintVar(&server.Count, "count", 100_000, "hold `N` sleepers")
	flags.UintVar(&server.Garbage, "garbage", 4096, "allocate `BYTES` for each request")
	return cmd
}

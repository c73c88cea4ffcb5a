package bench

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/percore/percore/bench/internal/soak"
)

func newSoakCommand() *cobra.Command {
	var config soak.Config
	cmd := &cobra.Command{
		Use:   "soak",
		Short: "Drive mixed traffic and reloads through the proxy, and check every byte",
		Long: "Soak drives churn, resets, half-closes, slow readers, bulk flows and reloads through\n" +
			"percore proxy, on loopback and for a set time. It fails if a byte is wrong or lost, a\n" +
			"connection is refused or ends in the wrong way, or the proxy's memory, descriptors,\n" +
			"goroutines or tasks grow.",
		Example: "  percore bench soak --duration 10m --backend epoll",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			config.Program = cmp.Or(config.Program, self)
			config.Seed = cmp.Or(config.Seed, uint64(rand.Uint32()))
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			if err := soak.Run(ctx, config, cmd.OutOrStdout()); err != nil {
				return fmt.Errorf("the soak failed with seed %d: %w", config.Seed, err)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "\nPASS: every byte arrived, and nothing grew but pools, within their limits")
			return err
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.DurationVar(&config.Duration, "duration", time.Minute, "drive traffic for a `DURATION`")
	flags.StringVar(&config.Backend, "backend", "auto", "run the proxy on the backend `NAME`")
	flags.IntVar(&config.Cores, "cores", 2, "give the proxy `N` cores")
	flags.Uint64Var(&config.Seed, "seed", 0, "fix what each connection does by the number `N` (default random)")
	flags.StringVar(&config.Program, "program", "", "soak the percore program at `PATH` (default this one)")
	return cmd
}

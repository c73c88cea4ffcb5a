// Percore is the runtime's program: a proxy, a benchmark, and tools that
// look at a machine or into a running program. Run "percore help" for the list.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/percore/percore/bench"
)

func main() {
	os.Exit(execute(context.Background(), os.Args[1:], os.Stdout, os.Stderr))
}

// execute runs the command that args name and returns the exit status.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.ExecuteContext(ctx); err != nil {
		// The library's errors carry the prefix already.
		const prefix = "percore: "
		fmt.Fprintln(stderr, prefix+strings.TrimSpace(strings.TrimPrefix(err.Error(), prefix)))
		return 1
	}
	return 0
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:               "percore",
		Short:             "A thread-per-core async runtime for Go, on io_uring or epoll",
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(
		bench.Command(),
		newDoctorCommand(),
		newHealthCommand(),
		newProxyCommand(),
		newSeccompCommand(),
		newTopCommand(),
	)
	root.SetGlobalNormalizationFunc(normalizeFlag)
	return root
}

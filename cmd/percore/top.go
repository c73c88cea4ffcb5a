package main

import (
	"errors"
	"os"

	"github.com/charmbracelet/x/term"
	"github.com/spf13/cobra"

	"github.com/percore/percore/cmd/percore/internal/top"
)

func newTopCommand() *cobra.Command {
	var once bool
	cmd := &cobra.Command{
		Use:   "top ADDR",
		Short: "Watch a running proxy, or the cores, queues and tasks of any program",
		Long: "Top shows a program that serves percore's inspector, such as \"percore proxy\" with\n" +
			"--admin. ADDR is host:port, or a URL if the inspector is not at /debug/percore.\n\n" +
			"Of a proxy it shows the listeners, upstreams and connections. Tab changes the view,\n" +
			"as do c, l, u and t (tasks).\n\n" +
			"The keys b, p, n and i sort the tasks by busy time, polls, name and ID. The arrows,\n" +
			"PgUp, PgDn, Home and End scroll, space pauses, and q quits.",
		Example: "  percore top 127.0.0.1:9090",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("top needs one address, as in: percore top 127.0.0.1:9090")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			target, err := top.ParseTarget(args[0])
			if err != nil {
				return err
			}
			if once {
				return top.Print(cmd.Context(), cmd.OutOrStdout(), target)
			}
			if out, ok := cmd.OutOrStdout().(*os.File); !ok || !term.IsTerminal(out.Fd()) {
				return errors.New("the output is not a terminal: use --once to print a snapshot")
			}
			return top.Watch(cmd.Context(), target)
		},
	}
	cmd.Flags().BoolVar(&once, "once", false, "print one snapshot as plain text")
	return cmd
}

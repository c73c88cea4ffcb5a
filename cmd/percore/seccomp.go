package main

import (
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/percore/percore/deploy"
)

func newSeccompCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "seccomp [FILE]",
		Short: "Print a seccomp profile that lets a container use io_uring",
		Long:  "Seccomp writes the profile to FILE, or else to standard output.",
		Example: "  docker run --rm percore seccomp > seccomp.json\n" +
			"  docker run --rm --security-opt seccomp=seccomp.json percore doctor",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 && args[0] != "-" {
				return os.WriteFile(args[0], []byte(deploy.Seccomp), 0o644)
			}
			_, err := io.WriteString(cmd.OutOrStdout(), deploy.Seccomp)
			return err
		},
	}
}

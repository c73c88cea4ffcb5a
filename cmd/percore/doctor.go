package main

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/percore/percore/cmd/percore/internal/doctor"
	"github.com/percore/percore/core"
)

func newDoctorCommand() *cobra.Command {
	var (
		backend core.Backend
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say which backend this machine gets, why, and which limits matter",
		Long: "Doctor starts each backend in turn, and reports the one that a program would get,\n" +
			"why, and the limits that bear on it. It fails only if the backend that was asked\n" +
			"for cannot start, so \"percore doctor --backend io_uring\" serves as a check.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			report, err := doctor.Examine(backend)
			if asJSON {
				encoder := json.NewEncoder(cmd.OutOrStdout())
				encoder.SetIndent("", "  ")
				return errors.Join(err, encoder.Encode(report))
			}
			_, writeErr := fmt.Fprint(cmd.OutOrStdout(), report)
			return errors.Join(err, writeErr)
		},
	}
	addBackendFlag(cmd, &backend)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	return cmd
}

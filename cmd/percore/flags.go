package main

import (
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/percore/percore/core"
)

// addRuntimeFlags gives cmd the flags --backend and --cores, which set the
// fields of config that have those names.
func addRuntimeFlags(cmd *cobra.Command, config *core.Config) {
	addBackendFlag(cmd, &config.Backend)
	cmd.Flags().Var((*coreCount)(&config.Cores), "cores",
		"run `N` cores (default: one for each CPU that affinity and quota allow)")
}

func addBackendFlag(cmd *cobra.Command, backend *core.Backend) {
	cmd.Flags().TextVar(backend, "backend", *backend,
		"use the backend `NAME`: auto, io_uring, io_uring-full, io_uring-basic,\n"+
			"io_uring-files or epoll (default: $PERCORE_BACKEND, or else auto)")
}

// A coreCount is the value of --cores. Zero stands for the default, and cannot be typed.
type coreCount int

func (n *coreCount) String() string { return strconv.Itoa(int(*n)) }
func (n *coreCount) Type() string   { return "int" }

func (n *coreCount) Set(text string) error {
	count, err := strconv.Atoi(text)
	if err != nil || count < 1 {
		return errors.New("want a whole number of cores, 1 or more")
	}
	*n = coreCount(count)
	return nil
}

package main

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/spelling"
)

// normalizeFlag lets a flag be typed as the config key of the same name is.
func normalizeFlag(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	return pflag.NormalizedName(strings.ReplaceAll(strings.ToLower(name), "_", "-"))
}

// addRuntimeFlags gives cmd the flags --backend and --cores, which set the
// fields of config that have those names.
func addRuntimeFlags(cmd *cobra.Command, config *core.Config) {
	addBackendFlag(cmd, &config.Backend)
	cmd.Flags().Var((*coreCount)(&config.Cores), "cores",
		"run `N` cores (default: one for each CPU that affinity and quota allow)")
}

func addBackendFlag(cmd *cobra.Command, backend *core.Backend) {
	cmd.Flags().Var((*backendName)(backend), "backend",
		"use the backend `NAME`: auto, io_uring, io_uring-full, io_uring-basic,\n"+
			"io_uring-files or epoll (default: $PERCORE_BACKEND, or else auto)")
}

// A backendName is the value of --backend.
type backendName core.Backend

func (b *backendName) String() string { return string(*b) }
func (b *backendName) Type() string   { return "string" }

func (b *backendName) Set(text string) error {
	name := spelling.Word(text, "io_uring=uring io_uring-full io_uring-basic io_uring-files")
	return (*core.Backend)(b).UnmarshalText([]byte(name))
}

// A coreCount is the value of --cores. Zero stands for the default.
type coreCount int

func (n *coreCount) String() string { return strconv.Itoa(int(*n)) }
func (n *coreCount) Type() string   { return "int" }

func (n *coreCount) Set(text string) error {
	count, err := spelling.OrZero.Int(text)
	if err != nil {
		return errors.New("want a whole number of cores, 1 or more, or auto")
	}
	*n = coreCount(count)
	return nil
}

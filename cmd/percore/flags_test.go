package main

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
)

func TestRuntimeFlagsFillTheConfig(t *testing.T) {
	parse := func(args ...string) (config core.Config, err error) {
		cmd := new(cobra.Command)
		addRuntimeFlags(cmd, &config)
		err = cmd.ParseFlags(args)
		return config, err
	}
	config, err := parse()
	require.NoError(t, err)
	assert.Zero(t, config)

	config, err = parse("--backend", "EPOLL", "--cores", "3")
	require.NoError(t, err)
	assert.Equal(t, core.Config{Backend: core.Epoll, Cores: 3}, config)

	config, err = parse("--backend", "io-uring_full", "--cores", "auto")
	require.NoError(t, err)
	assert.Equal(t, core.Config{Backend: core.IOUringFull}, config)

	for _, cores := range []string{"-1", "two", "1.5"} {
		_, err = parse("--cores", cores)
		assert.ErrorContains(t, err, "1 or more", cores)
	}
}

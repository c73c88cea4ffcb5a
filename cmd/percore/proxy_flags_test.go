package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/internal/spelling"
	"github.com/percore/percore/proxy"
)

func TestProxyFlagsTakeTheFormsOfTheConfigFile(t *testing.T) {
	var flags proxyFlags
	cmd := new(cobra.Command)
	flags.addTo(cmd)
	require.NoError(t, cmd.ParseFlags(strings.Fields(
		"--listen :80 --to a:1,b:2 --idle-timeout 0 --connect-timeout 2d --drain-timeout none --max-connections off --no-spin=yes")))
	config, err := flags.load()
	require.NoError(t, err)
	pool := proxy.Pool{ConnectTimeout: 48 * time.Hour, Upstreams: []proxy.Upstream{{Address: "a:1"}, {Address: "b:2"}}}
	assert.Equal(t, proxy.Config{
		NoSpin: true, DrainTimeout: spelling.Forever,
		Listeners: []proxy.Listener{{Address: ":80", IdleTimeout: spelling.Forever, Pool: pool}},
	}, config)

	status, _, stderr := invoke(t, strings.Fields("proxy --check --listen 8080 --to tcp://a:1 --Idle_Timeout off --admin off")...)
	assert.Zero(t, status, stderr)
}

func TestCheckTriesTheLogThatWouldBeUsed(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "c.yaml")
	require.NoError(t, os.WriteFile(file, []byte("access_log: absent/log\nlisteners: {address: 80, upstreams: a:1}"), 0o600))
	for flag, want := range map[string]string{
		"--no-spin":                          "c.yaml: access_log.output: cannot create a file",
		"--access-log=" + dir + "/other/log": "--access-log: cannot create a file",
		"--access-log=syslog":                "--access-log: the log goes to",
		"--access-log=${LOG}":                "not in a flag",
	} {
		status, _, stderr := invoke(t, "proxy", "--check", "--config", file, flag)
		assert.Equal(t, 1, status, flag)
		assert.Contains(t, stderr, want)
	}
	status, _, stderr := invoke(t, "proxy", "--check", "--config", file, "--access-log=off")
	assert.Zero(t, status, stderr)
}

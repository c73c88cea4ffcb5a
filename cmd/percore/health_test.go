package main

import (
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/proxy"
)

func TestHealthPassesOnlyWhileAProxyAnswers(t *testing.T) {
	dir, err := os.MkdirTemp("", "health") // t.TempDir is too long for a socket's path
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	t.Setenv(healthSocketVariable, filepath.Join(dir, "s"))
	p, err := proxy.New(proxy.Config{Cores: 1, Admin: proxy.Admin{Address: "127.0.0.1:0"}, Listeners: []proxy.Listener{{
		Address: "127.0.0.1:0", Pool: proxy.Pool{Upstreams: []proxy.Upstream{{Address: "unix:" + dir + "/none"}}},
	}}}, proxy.Options{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	defer p.Close()
	answerHealth(p)() // which leaves its socket's file behind
	defer answerHealth(p)()
	for _, args := range [][]string{{"health"}, {"health", p.AdminAddr().String()}} {
		status, _, stderr := invoke(t, args...)
		assert.Zero(t, status, stderr)
	}
	require.NoError(t, p.Close())
	status, _, stderr := invoke(t, "health")
	assert.Equal(t, 1, status)
	assert.Contains(t, stderr, "status 503")
}

func TestSeccompPrintsTheProfile(t *testing.T) {
	_, stdout, _ := invoke(t, "seccomp")
	assert.True(t, json.Valid([]byte(stdout)))
	assert.Contains(t, stdout, "io_uring_setup")
}

func TestVersionNamesTheCommit(t *testing.T) {
	stamped := &debug.BuildInfo{Main: debug.Module{Version: "v1.0.0"}, Settings: []debug.BuildSetting{
		{Key: "vcs.revision", Value: "abc"}, {Key: "vcs.modified", Value: "true"},
	}}
	assert.Equal(t, "v1.0.0, commit abc with changes", describeBuild(stamped, "def"))
	assert.Equal(t, "(devel), commit def", describeBuild(new(debug.BuildInfo), "def"))
}

package main

import (
	"encoding/json"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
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

func TestHealthSocketPassesOnlyToASuccessorThatHasTakenOver(t *testing.T) {
	t.Parallel()
	p := newProxyProgram(t, core.Auto)
	health := healthSocketVariable + "=" + p.path("health")
	healthy := func() bool { return askHealth(t.Context(), "unix:"+p.path("health")) == nil }
	p.env = []string{health}
	p.configureListener("upstreams: [%s]", startUpstream(t, mirror))
	p.start(p.configured()...)
	p.until("it is healthy", healthy)

	// A look-up holds the successor, which has the sockets, until p is frozen.
	names, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	defer names.Close()
	failing := p.sibling()
	failing.env = []string{health, nameServerEnv + "=" + names.LocalAddr().String()}
	failing.launch("--handover", p.path("door"), "--listen", p.addr, "--to", "app.example.:80")
	require.NoError(t, names.SetDeadline(time.Now().Add(patience)))
	query := make([]byte, 512)
	n, from, err := names.ReadFrom(query)
	require.NoError(t, err)
	p.signal(syscall.SIGSTOP)
	go func() {
		for err := error(nil); err == nil; n, from, err = names.ReadFrom(query) {
			query[2], query[3] = 0x81, 0x83 // there is no such name
			_, _ = names.WriteTo(query[:n], from)
		}
	}()
	failing.awaitLog("taking over")
	failing.signal(syscall.SIGKILL)
	failing.exitStatus()
	p.signal(syscall.SIGCONT)
	p.awaitLog("the hand-over failed")
	require.NoError(t, askHealth(t.Context(), "unix:"+p.path("health")))

	next := p.sibling()
	next.env = p.env
	next.start(p.configured()...)
	require.Zero(t, p.exitStatus())
	next.until("it is healthy", healthy)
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

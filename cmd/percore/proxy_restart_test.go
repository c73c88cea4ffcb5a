package main

import (
	"bufio"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/testkit/testport"
)

func TestProxyStartsWhileItsPredecessorDrains(t *testing.T) {
	eachProxy(t, func(t *testing.T, old *proxyProgram) {
		address, _ := testport.Reserve(t)
		admin, _ := testport.Reserve(t)
		flags := []string{"--listen", address, "--to", startUpstream(t, answering("a")), "--admin", admin, "--drain-timeout", "1h"}
		old.start(flags...)
		lingering := dialPeer(t, address)
		mustAsk(t, lingering)
		old.signal(syscall.SIGTERM)
		old.awaitLog("draining")
		old.awaitReadiness(http.StatusServiceUnavailable)

		successor := newProxyProgram(t, old.backend)
		successor.start(flags...)
		assert.Equal(t, map[string]int{"a": 4}, census(t, address, 4))
		assert.Equal(t, "a", mustAsk(t, lingering))
		lingering.Close()
		assert.Zero(t, old.exitStatus())
		assert.Equal(t, 4, successor.metric("connections_total", ""))
	})
}

func TestProxyIsNotHeldUpByAFIFOWithoutAReader(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		require.NoError(t, syscall.Mkfifo(p.path("log"), 0o600))
		p.relayTo(startUpstream(t, answering("a")), "--access-log", p.path("log"))
		census(t, p.addr, 1)
		reader, err := os.Open(p.path("log"))
		require.NoError(t, err)
		line, err := bufio.NewReader(reader).ReadString('\n')
		require.NoError(t, err)
		assert.Contains(t, line, `"reason":"finished"`)
		reader.Close()

		census(t, p.addr, 1)
		p.reload("reloaded")
		p.signal(syscall.SIGTERM)
		assert.Zero(t, p.exitStatus())
	})
}

func TestProxyIsNotHeldUpByStalledStandardStreams(t *testing.T) {
	eachProxyAtOnce(t, func(t *testing.T, p *proxyProgram) {
		r, w, err := os.Pipe()
		require.NoError(t, err)
		defer r.Close()
		defer w.Close()
		require.NoError(t, w.SetWriteDeadline(time.Now().Add(patience)))
		size, err := unix.FcntlInt(w.Fd(), unix.F_GETPIPE_SZ, 0)
		require.NoError(t, err)
		_, err = w.Write(make([]byte, size))
		require.NoError(t, err)
		p.redirect = func(cmd *exec.Cmd) { cmd.Stdout, cmd.Stderr = w, w }

		for i, name := range []string{"a", "b", "c"} {
			p.configure("listeners: [{address: 'unix:%s', upstreams: [{address: '%s'}]}]", p.path("front"), startUpstream(t, answering(name)))
			if i == 0 {
				p.launch("--config", p.path("percore.yaml"))
			} else {
				p.signal(syscall.SIGHUP)
			}
			p.until("upstream "+name, func() bool {
				got, _ := askAt("unix:" + p.path("front"))
				return got == name
			})
		}
		p.signal(syscall.SIGTERM)
		assert.Zero(t, p.exitStatus())
	})
}

func TestProxyWritesWholeRecordsAfterAFullDisk(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		const torn = `{"from":"a process that was kil`
		p.write("log", []byte(torn))
		p.relayTo(startUpstream(t, answering("a")), "--access-log", p.path("log"))
		var limit unix.Rlimit
		require.NoError(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &limit))
		full := unix.Rlimit{Cur: uint64(len(torn) + 20), Max: limit.Max}
		require.NoError(t, unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_FSIZE, &full, nil))
		census(t, p.addr, 1)
		p.awaitLog("cannot write the access log")
		require.NoError(t, unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_FSIZE, &limit, nil))
		census(t, p.addr, 1)
		p.signal(syscall.SIGTERM)
		require.Zero(t, p.exitStatus())

		data, err := os.ReadFile(p.path("log"))
		require.NoError(t, err)
		lines := strings.Split(strings.TrimSuffix(string(data), "\n"), "\n")
		require.Len(t, lines, 3)
		assert.Equal(t, torn, lines[0])
		assert.True(t, json.Valid([]byte(lines[2])), lines[2])
	})
}

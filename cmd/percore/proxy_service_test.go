package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/testkit/transcript"
)

// runAsService has p started as systemd would: by the link p.path("percore"), with
// streams that outlive it and with the sockets. It returns what the manager is told.
func (p *proxyProgram) runAsService(sockets ...*os.File) *transcript.Buffer {
	manager, err := net.ListenPacket("unixgram", p.path("notify"))
	require.NoError(p.t, err)
	p.t.Cleanup(func() { manager.Close() })
	told := new(transcript.Buffer)
	go func() {
		for buf := make([]byte, 512); ; {
			n, _, err := manager.ReadFrom(buf)
			if err != nil {
				return
			}
			fmt.Fprintln(told, strings.Join(strings.Fields(string(buf[:n])), " "))
		}
	}()
	pipe := func() (r, w *os.File) {
		r, w, err := os.Pipe()
		require.NoError(p.t, err)
		p.t.Cleanup(func() { // which ends every successor too
			r.Close()
			w.Close()
		})
		return r, w
	}
	stdin, _ := pipe()
	log, stderr := pipe()
	go io.Copy(&p.stderr, log) //nolint:errcheck // it ends when the pipe is closed
	p.env = append(p.env, "NOTIFY_SOCKET="+p.path("notify"), "WATCHDOG_USEC=200000", fmt.Sprint("LISTEN_FDS=", len(sockets)))
	p.redirect = func(cmd *exec.Cmd) {
		require.NoError(p.t, os.Symlink(cmd.Path, p.path("percore")))
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `LISTEN_PID=$$ WATCHDOG_PID=$$ exec "$0" "$@"`, p.path("percore")}, cmd.Args[1:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = stdin, nil, stderr, sockets
	}
	return told
}

// install points the service's link at a new release, which is a shell script.
func (p *proxyProgram) install(script string) {
	self, err := os.Executable()
	require.NoError(p.t, err)
	// The shell writes it: a fork in this process could inherit the open file, and make it busy.
	write := exec.Command("/bin/sh", "-c", `cat >"$0" && chmod +x "$0" && ln -sf "$0" "$1"`, p.path("release"), p.path("percore"))
	write.Stdin = strings.NewReader(fmt.Sprintf("#!/bin/sh\nreal=%q\n%s\n", self, script))
	require.NoError(p.t, write.Run())
}

// awaitText waits for pattern, whichever processes have exited.
func awaitText(t *testing.T, in *transcript.Buffer, pattern string) (match []string) {
	t.Helper()
	re := regexp.MustCompile(pattern)
	(&proxyProgram{t: t}).until(pattern, func() bool {
		match = re.FindStringSubmatch(in.String())
		return match != nil
	})
	return match
}

func TestSignalUpgradesToTheBinaryOnDisk(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		told := p.runAsService()
		p.relayTo(startUpstream(t, answering("a")))
		awaitText(t, told, fmt.Sprintf("MAINPID=%d READY=1\n(?s:.*)WATCHDOG=1", p.cmd.Process.Pid))
		client := dialPeer(t, p.addr)
		mustAsk(t, client)

		p.install("exit 3")
		p.signal(syscall.SIGUSR2)
		p.awaitLog("the upgrade failed; this process serves on.*exit status 3")
		awaitText(t, told, `RELOADING=1 MONOTONIC_USEC=\d+\n(WATCHDOG=1\n)*READY=1`)
		require.Equal(t, "a", mustAsk(t, client))

		p.install(`exec "$real" "$@" --cores 3`)
		p.signal(syscall.SIGUSR2)
		require.Zero(t, p.exitStatus())
		awaitText(t, &p.stderr, "msg=starting .*cores=3")
		successor, _ := strconv.Atoi(awaitText(t, &p.stderr, `"handed over" successor=(\d+) connections=1`)[1])
		require.Equal(t, "a", mustAsk(t, client))
		require.Equal(t, map[string]int{"a": 8}, census(t, p.addr, 8))
		awaitText(t, told, fmt.Sprintf("(?s)(MAINPID=%d READY=1\n.*){2}(WATCHDOG=1\n){3}", successor))
		require.NotContains(t, told.String(), "STOPPING")

		client.Close()
		require.NoError(t, syscall.Kill(successor, syscall.SIGQUIT))
		awaitText(t, told, "STOPPING=1")
		awaitText(t, &p.stderr, "(?s)msg=stopped.*msg=stopped")
	})
}

func TestActivatedSocketsAreServedAndOutliveTheProxy(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		var sockets []*os.File
		activate := func(network, address string) string {
			ln, err := net.Listen(network, address)
			require.NoError(t, err)
			t.Cleanup(func() { ln.Close() })
			file, err := ln.(interface{ File() (*os.File, error) }).File()
			require.NoError(t, err)
			t.Cleanup(func() { file.Close() })
			sockets = append(sockets, file)
			return ln.Addr().String()
		}
		tcp, local := activate("tcp", "127.0.0.1:0"), "unix:"+activate("unix", p.path("local"))
		admin, unused := activate("tcp", "127.0.0.1:0"), activate("tcp", "127.0.0.1:0")
		early := dialPeer(t, tcp)

		p.runAsService(sockets...)
		p.configure("listeners: [{address: %q, upstreams: [%s]}, {address: %q, upstreams: [%[2]s]}]", tcp, startUpstream(t, answering("a")), local)
		p.start("--config", p.path("percore.yaml"), "--admin", admin)
		require.Equal(t, "a", mustAsk(t, early))
		require.Equal(t, map[string]int{"a": 4}, census(t, local, 4))
		p.awaitLog("closing an inherited socket.*" + unused)

		early.Close()
		p.signal(syscall.SIGTERM)
		require.Zero(t, p.exitStatus())
		dialPeer(t, tcp)
		dialPeer(t, local)
	})
}

func TestQuitDrains(t *testing.T) {
	t.Parallel()
	p := newProxyProgram(t, core.Auto)
	p.relayTo(startUpstream(t, answering("a")), "--drain-timeout", "1m")
	client := dialPeer(t, p.addr)
	mustAsk(t, client)
	p.signal(syscall.SIGQUIT)
	p.awaitLog("msg=draining connections=1")
	require.Equal(t, "a", mustAsk(t, client))
	client.Close()
	require.Zero(t, p.exitStatus())
}

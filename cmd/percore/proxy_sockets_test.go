package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/testkit/pattern"
)

func TestProxyGivesASlowClientAllThatCameBeforeAReset(t *testing.T) {
	eachProxyAtOnce(t, func(t *testing.T, p *proxyProgram) {
		const size, rate = 512 << 10, 250_000
		upstream := newRendezvous(t)
		p.relayTo(upstream.addr)
		client, server := upstream.join(p.addr)
		require.NoError(t, client.SetReadBuffer(32<<10))
		raw, err := server.SyscallConn()
		require.NoError(t, err)
		go func() {
			for offset := 0; offset < size; offset += 64 << 10 {
				_, _ = server.Write(pattern.At(offset, 64<<10)) // the client finds out
			}
			for queued := 1; queued > 0; time.Sleep(time.Millisecond) {
				if raw.Control(func(fd uintptr) { queued, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) }) != nil {
					return
				}
			}
			_ = server.SetLinger(0)
			server.Close()
		}()
		buf := make([]byte, 8<<10)
		for offset := 0; ; {
			n, err := client.Read(buf)
			require.NoError(t, pattern.Check(offset, buf[:n]))
			offset += n
			if err != nil {
				assert.ErrorIs(t, err, syscall.ECONNRESET)
				assert.Equal(t, size, offset)
				return
			}
			time.Sleep(time.Duration(n) * time.Second / rate)
		}
	})
}

func TestProxyNoticesAResetWhileTheUpstreamIsNotReading(t *testing.T) {
	if testing.Short() {
		t.Skip("the relay gives the upstream some seconds to read on")
	}
	eachProxyAtOnce(t, func(t *testing.T, p *proxyProgram) {
		upstream := newRendezvous(t)
		p.relayTo(upstream.addr)
		client, _ := upstream.join(p.addr)
		require.NoError(t, client.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
		require.ErrorIs(t, sendPattern(client, 1<<30, new(atomic.Int64)), os.ErrDeadlineExceeded)
		require.NoError(t, client.SetLinger(0))
		require.NoError(t, client.Close())
		p.awaitClosed("client_error")
		p.awaitMetric("upstream_connections_open", "", 0)
	})
}

func TestProxyKeepsBothSidesAlive(t *testing.T) {
	eachProxyAtOnce(t, func(t *testing.T, p *proxyProgram) {
		upstream := newRendezvous(t)
		p.relayTo(upstream.addr)
		client, server := upstream.join(p.addr)
		for _, peer := range []net.Conn{client, server} {
			// The proxy's end is established (01), and its timer is the keep-alive one (02).
			row := regexp.MustCompile(fmt.Sprintf(`:%04X \w+:%04X 01 \S+ 02:`,
				peer.RemoteAddr().(*net.TCPAddr).Port, peer.LocalAddr().(*net.TCPAddr).Port))
			p.until("a keep-alive timer", func() bool {
				table, err := os.ReadFile("/proc/net/tcp")
				require.NoError(t, err)
				return row.Match(table)
			})
		}
	})
}

func TestProxyWaitsAtAUnixUpstreamsFullBacklog(t *testing.T) {
	eachProxyAtOnce(t, func(t *testing.T, p *proxyProgram) {
		fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
		require.NoError(t, err)
		file := os.NewFile(uintptr(fd), "upstream")
		defer file.Close()
		require.NoError(t, syscall.Bind(fd, &syscall.SockaddrUnix{Name: p.path("back")}))
		require.NoError(t, syscall.Listen(fd, 128))
		ln, err := net.FileListener(file)
		require.NoError(t, err)
		defer ln.Close()
		p.serve("connect_timeout: 1m, health_check: {interval: 20ms, timeout: 1m}, upstreams: [{address: 'unix:%s'}]", p.path("back"))
		crowd(t, p.addr, 200, func() {
			time.Sleep(500 * time.Millisecond)
			go serveAll(ln, answering("a"))
		})
		assert.NotContains(t, p.stderr.String(), "is down")
	})
}

func TestProxyRelaysWhatArrivedWhileItWasStopped(t *testing.T) {
	eachProxyAtOnce(t, func(t *testing.T, p *proxyProgram) {
		const idle = time.Second
		upstream := newRendezvous(t)
		p.relayTo(upstream.addr, "--idle-timeout", idle.String())
		start := time.Now()
		client, server := upstream.join(p.addr)
		p.freeze(idle+idle/4, func() {
			if time.Since(start) >= idle {
				t.Skip("the machine was too busy to stop the proxy in time")
			}
			_, err := io.WriteString(client, "late")
			require.NoError(t, err)
		})
		got := make([]byte, 4)
		_, err := io.ReadFull(server, got)
		require.NoError(t, err)
		assert.Equal(t, "late", string(got))
	})
}

func TestProxyServesNewClientsBesideStalledDownloads(t *testing.T) {
	eachProxyAtOnce(t, func(t *testing.T, p *proxyProgram) {
		const limit = 150
		p.env = []string{fmt.Sprint(descriptorsEnv, "=", limit)}
		upstream := newRendezvous(t)
		p.relayTo(upstream.addr, "--max-connections", fmt.Sprint(limit/3))
		for range limit/3 - 8 {
			client, server := upstream.join(p.addr)
			require.NoError(t, client.SetReadBuffer(4096))
			require.NoError(t, server.SetWriteDeadline(time.Now().Add(20*time.Millisecond)))
			_ = sendPattern(server, 1<<30, new(atomic.Int64)) // until it stalls
		}
		client, server := upstream.join(p.addr)
		go answering("a")(server)
		assert.Equal(t, "a", mustAsk(t, client))
		assert.Zero(t, p.metric("connections_closed_total", "no_resources"))
		assert.NotContains(t, p.stderr.String(), "too many open files")
	})
}

//go:build !race

package proxy

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
)

// cannedOrigin gives answer to each read of each connection.
func cannedOrigin(t *testing.T, answer []byte) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { ln.Close() })
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go func() {
				defer conn.Close()
				in := make([]byte, 1024)
				for _, err := conn.Read(in); err == nil; _, err = conn.Read(in) {
					_, _ = conn.Write(answer) // the next read fails too
				}
			}()
		}
	}()
	return ln.Addr().String()
}

func TestLoggedRequestAllocatesNothing(t *testing.T) {
	request := []byte("GET /a?b=c HTTP/1.1\r\nHost: example.com\r\nUser-Agent: a b\r\nReferer: /here\r\n\r\n")
	answer := []byte("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		for _, log := range []AccessLog{{Format: "json"}, {Format: "text"}} {
			log.Output = filepath.Join(t.TempDir(), "log")
			p := serve(t, Config{Backend: backend, Cores: 1, AccessLog: log, Listeners: []Listener{{
				Address: "127.0.0.1:0", HTTP: true, Pool: Pool{Upstreams: []Upstream{{Address: cannedOrigin(t, answer)}}},
			}}})
			conn, err := net.Dial("tcp", p.Addrs()[0].String())
			require.NoError(t, err)
			require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
			got := make([]byte, len(answer))
			file, err := os.Open(log.Output)
			require.NoError(t, err)
			line := make([]byte, 1024)
			askAndAwaitRecord := func() {
				_, err := conn.Write(request)
				if err == nil {
					_, err = io.ReadFull(conn, got)
				}
				if err != nil {
					t.Fatal(err)
				}
				for n, began := 0, time.Now(); n == 0; n, _ = file.Read(line) {
					if time.Since(began) > time.Minute {
						t.Fatal("the request is not logged")
					}
					time.Sleep(time.Millisecond)
				}
			}
			// The least counts, since probes and reports of stalls allocate too.
			allocations := testing.AllocsPerRun(1, askAndAwaitRecord)
			for tries := 0; allocations > 0 && tries < 100; tries++ {
				allocations = testing.AllocsPerRun(1, askAndAwaitRecord)
			}
			assert.Zero(t, allocations, log.Format)
			assert.Contains(t, string(line), "/here")
			file.Close()
			conn.Close()
			require.NoError(t, p.Close())
		}
	})
}

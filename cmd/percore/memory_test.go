package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
)

const idleConnections = 8000

// BenchmarkProxyIdleConnections reports what a relayed connection costs a proxy
// with metrics and the access log on: the time to set it up, and the growth of
// resident memory, garbage included, since the proxy was ready. Run it with -benchtime 1x.
func BenchmarkProxyIdleConnections(b *testing.B) {
	for _, backend := range []core.Backend{core.Auto, core.Epoll} {
		for _, n := range []int{idleConnections / 10, idleConnections} {
			b.Run(fmt.Sprint(backend, "/", n), func(b *testing.B) {
				p := newProxyProgram(b, backend)
				p.relayTo(startUpstream(b, answering("a")))
				p.awaitMetric("connections_open", "", 0)
				before, start := p.residentBytes(), time.Now()
				for range n {
					mustAsk(b, dialPeer(b, p.addr))
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(time.Since(start))/float64(n), "ns/conn")
				p.awaitMetric("connections_open", "", n)
				b.ReportMetric(float64(p.residentBytes()-before)/float64(n), "resident-B/conn")
			})
		}
	}
}

// BenchmarkEchoIdleConnections reports how much an echo server's resident memory
// grows for each of 8,000 idle connections. Those that have carried a message
// differ from silent ones, whose buffers were never paged in. Run it with -benchtime 1x.
func BenchmarkEchoIdleConnections(b *testing.B) {
	for _, workload := range []string{"echo", "tls"} {
		for _, history := range []string{"used", "silent"} {
			for _, contender := range []string{"auto", "epoll", "go-net"} {
				b.Run(workload+"/"+history+"/"+contender, func(b *testing.B) {
					holdIdle(b, workload, contender, history == "used")
				})
			}
		}
	}
}

var servingLine = regexp.MustCompile(`on (\S+) with`)

// startContender starts one of the benchmark's servers.
func startContender(b *testing.B, workload, contender string) *proxyProgram {
	p := newProxyProgram(b, "")
	p.run("bench", "serve", "--workload", workload, "--contender", contender, "--listen", "127.0.0.1:0")
	p.until("it serves", func() bool { return servingLine.MatchString(p.stdout.String()) })
	p.addr = servingLine.FindStringSubmatch(p.stdout.String())[1]
	return p
}

func holdIdle(b *testing.B, workload, contender string, used bool) {
	p, message := startContender(b, workload, contender), make([]byte, 128)
	before := p.residentBytes()
	for i := range idleConnections {
		var conn net.Conn = dialPeer(b, p.addr)
		if workload == "tls" {
			secure := tls.Client(conn, &tls.Config{InsecureSkipVerify: true}) // the server makes up its certificate
			require.NoError(b, secure.Handshake())
			conn = secure
		}
		if used || i == idleConnections-1 { // the last shows that all were accepted
			_, err := conn.Write(message)
			require.NoError(b, err)
			_, err = io.ReadFull(conn, message)
			require.NoError(b, err)
		}
	}
	reportGrowth(b, p, before)
}

func reportGrowth(b *testing.B, p *proxyProgram, before int) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(p.residentBytes()-before)/idleConnections, "resident-B/conn")
}

// BenchmarkHTTPIdleConnections is BenchmarkEchoIdleConnections for the HTTP server
// and proxy, after one request on each connection. Run it with -benchtime 1x.
func BenchmarkHTTPIdleConnections(b *testing.B) {
	var http1, http2 http.Protocols
	http1.SetHTTP1(true)
	http2.SetUnencryptedHTTP2(true)
	for _, backend := range []core.Backend{core.Auto, core.Epoll} {
		b.Run("HTTP1/"+string(backend), func(b *testing.B) {
			holdIdleHTTP(b, startContender(b, "http", string(backend)), &http1)
		})
		b.Run("HTTP2/"+string(backend), func(b *testing.B) {
			holdIdleHTTP(b, startContender(b, "http", string(backend)), &http2)
		})
		b.Run("proxy/"+string(backend), func(b *testing.B) {
			p := newProxyProgram(b, backend)
			p.relayTo(startContender(b, "http", "auto").addr, "--http")
			holdIdleHTTP(b, p, &http1)
		})
	}
}

func holdIdleHTTP(b *testing.B, p *proxyProgram, protocols *http.Protocols) {
	before := p.residentBytes()
	for range idleConnections {
		own := &http.Transport{Protocols: protocols}
		b.Cleanup(own.CloseIdleConnections)
		resp, err := (&http.Client{Transport: own}).Get("http://" + p.addr)
		require.NoError(b, err)
		_, err = io.Copy(io.Discard, resp.Body)
		require.NoError(b, err)
		require.NoError(b, resp.Body.Close())
		require.Equal(b, http.StatusOK, resp.StatusCode)
	}
	reportGrowth(b, p, before)
}

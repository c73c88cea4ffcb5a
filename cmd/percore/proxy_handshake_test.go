package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/internal/testkit/testcert"
)

const (
	fromLoopback = "accept_proxy: true, trusted_sources: [127.0.0.1/32], "

	// Both say that 192.0.2.1:1111 connected to 198.51.100.2:443.
	headerV1 = "PROXY TCP4 192.0.2.1 198.51.100.2 1111 443\r\n"
	headerV2 = "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c\xc0\x00\x02\x01\xc6\x33\x64\x02\x04\x57\x01\xbb"
)

// eachSplit sends data in one segment, and in two at every offset, and expects want back.
func eachSplit(t *testing.T, address string, data, want []byte) {
	var splits sync.WaitGroup
	const lanes = 8
	for lane := range lanes {
		splits.Go(func() {
			for at := lane; at < len(data); at += lanes * sized(1, 8) {
				answer, err := exchange(address, data[:at], data[at:])
				if !assert.NoError(t, err, "split at %d", at) || !assert.Equal(t, want, answer, "split at %d", at) {
					return
				}
			}
		})
	}
	splits.Wait()
}

// clientHello returns the record with which crypto/tls asks for name.
func clientHello(t *testing.T, name string) []byte {
	near, far := net.Pipe()
	defer far.Close()
	client := tls.Client(near, &tls.Config{ServerName: name, CurvePreferences: []tls.CurveID{tls.X25519}})
	go func() { _ = client.Handshake() }() // nobody answers
	buf := make([]byte, 4096)
	n, err := far.Read(buf)
	require.NoError(t, err)
	return buf[:n]
}

// inRecords spreads the content of one TLS record over records of size bytes.
func inRecords(record []byte, size int) (records []byte) {
	for part := range slices.Chunk(record[5:], size) {
		records = slices.Concat(records, record[:3], []byte{byte(len(part) >> 8), byte(len(part))}, part)
	}
	return records
}

func dialTLS(t *testing.T, address string, config *tls.Config) *tls.Conn {
	t.Helper()
	conn := tls.Client(dialPeer(t, address), config)
	require.NoError(t, conn.Handshake())
	return conn
}

func TestProxyReadsAHeaderHoweverItIsSplit(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.serve(fromLoopback+"send_proxy: v1, upstreams: [{address: '%s'}]", startUpstream(t, mirror))
		for _, header := range []string{headerV1, headerV2} {
			eachSplit(t, p.addr, []byte(header+"payload"), []byte(headerV1+"payload"))
		}
		record := p.awaitClosed("finished")
		assert.Equal(t, "192.0.2.1:1111", record.Client)
		assert.Equal(t, "198.51.100.2:443", record.Local)
		assert.Contains(t, record.Via, "127.0.0.1:")
		assert.Equal(t, len("payload"), record.In)
	})
}

func TestProxyRoutesAHelloHoweverItIsSplit(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.serve(fromLoopback+"routes: [{server_names: [a.test], upstreams: [{address: '%s'}]}]", startUpstream(t, mirror))
		hello := clientHello(t, "a.test")
		for _, records := range [][]byte{hello, inRecords(hello, 50)} {
			stream := slices.Concat(records, []byte("payload"))
			eachSplit(t, p.addr, append([]byte(headerV2), stream...), stream)
		}
	})
}

func TestProxyClosesAClientWhoseOpeningIsWrongOrStalls(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.configure(`listeners:
- {name: patient, address: '127.0.0.1:0', `+fromLoopback+`routes: &routes [{server_names: [a.test], upstreams: [{address: '%s'}]}]}
- {name: hasty, address: '127.0.0.1:0', `+fromLoopback+`handshake_timeout: 50ms, routes: *routes}
- {name: picky, address: '127.0.0.1:0', accept_proxy: true, trusted_sources: [127.0.0.9/32], routes: *routes}`,
			startUpstream(t, mirror))
		p.start("--config", p.path("percore.yaml"))
		hello := string(clientHello(t, "a.test"))
		closed := map[string]int{}
		for _, c := range []struct {
			listener        int
			opening, reason string
		}{
			{0, "GET / HTTP/1.0\r\n\r\n", "handshake_error"},
			{0, "PROXY TCP4 nonsense\r\n", "handshake_error"},
			{0, headerV1 + string(clientHello(t, "b.test")), "no_route"},
			{0, headerV1 + "not TLS", "no_route"},
			{1, "", "handshake_timeout"},
			{1, headerV1[:20], "handshake_timeout"},
			{1, headerV2[:20], "handshake_timeout"},
			{1, headerV1 + hello[:40], "handshake_timeout"},
			{2, "", "untrusted"},
		} {
			conn := dialPeer(t, p.addrs[c.listener])
			_, _ = io.WriteString(conn, c.opening) // it may have timed out already
			answer, err := io.ReadAll(conn)
			assert.Empty(t, answer)
			assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
			closed[c.reason]++
			assert.Equal(t, closed[c.reason], p.metric("connections_closed_total", c.reason), "%q", c.opening)
		}
		assert.Zero(t, p.metric("upstream_connects_total", ""))
	})
}

func TestProxyRoutesByServerNameWithoutTerminating(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		routes := map[string]string{
			"www.a.test": "exact", "WWW.A.Test": "exact", "x.a.test": "wild", "y.x.a.test": "wild",
			"x.deep.a.test": "deeper", "a.test": "default", "127.0.0.1": "default",
		}
		cert := testcert.New("*.a.test", "*.x.a.test", "*.deep.a.test", "a.test", "127.0.0.1")
		upstream := func(name string) string {
			return startUpstream(t, func(conn peerConn) { answering(name)(tls.Server(conn, cert.Server)) })
		}
		p.serve(`upstreams: [{address: '%s'}], routes: [
  {server_names: ['*.a.test'], upstreams: [{address: '%s'}]},
  {server_names: ['*.deep.a.test'], upstreams: [{address: '%s'}]},
  {server_names: [www.a.test], upstreams: [{address: '%s'}]}]`,
			upstream("default"), upstream("wild"), upstream("deeper"), upstream("exact"))
		for name, want := range routes {
			config := cert.Client.Clone()
			config.ServerName = name
			assert.Equal(t, want, mustAsk(t, dialTLS(t, p.addr, config)), name)
		}
	})
}

func TestProxyTerminatesTLSAndReloadsCertificates(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		issue := func(name string) *testcert.Cert {
			cert := testcert.New(name)
			p.write(name+".pem", slices.Concat(cert.CertPEM, cert.KeyPEM))
			return cert
		}
		a, b := issue("a.test"), issue("b.test")
		p.serve(`certificates: [{cert_file: a.test.pem, key_file: a.test.pem}, {cert_file: b.test.pem, key_file: b.test.pem}],
  upstreams: [{address: '%s'}], routes: [{server_names: [b.test], upstreams: [{address: '%s'}]}]`,
			startUpstream(t, answering("a")), startUpstream(t, mirror))
		old := dialTLS(t, p.addr, a.Client)
		assert.Equal(t, "a", mustAsk(t, old))

		const size = 1 << 20
		bulk := dialTLS(t, p.addr, b.Client)
		require.NoError(t, sendPattern(bulk, size, new(atomic.Int64)))
		requirePattern(t, bulk, size)
		record := p.awaitClosed("finished")
		assert.Equal(t, []any{"b.test", "b.test", size, size}, []any{record.ServerName, record.Route, record.In, record.Out})

		_, _ = exchange(p.addr, []byte("GET / HTTP/1.0\r\n\r\n")) // the log tells
		assert.Contains(t, p.awaitClosed("handshake_error").Error, "does not look like a TLS handshake")

		p.write("a.test.pem", []byte("half written"))
		p.reload("the old configuration stays")
		assert.Equal(t, "a", mustAsk(t, dialTLS(t, p.addr, a.Client)))

		renewed := issue("a.test")
		p.reload("reloaded")
		assert.Equal(t, "a", mustAsk(t, dialTLS(t, p.addr, renewed.Client)))
		assert.Equal(t, "a", mustAsk(t, old))
	})
}

// startHAProxy relays to upstream, with the given options on its bind and server lines.
func startHAProxy(t *testing.T, p *proxyProgram, program, bindOptions, upstream, serverOptions string) string {
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer ln.Close()
	socket, err := ln.File()
	require.NoError(t, err)
	defer socket.Close()
	name := fmt.Sprint("haproxy-", ln.Addr())
	p.write(name, fmt.Appendf(nil, `global
  maxconn 16
  nbthread 1
listen relay
  timeout connect 1m
  timeout client 1m
  timeout server 1m
  bind fd@3 %s
  server upstream %s %s
`, bindOptions, upstream, serverOptions))
	cmd := exec.Command(program, "-db", "-f", p.path(name))
	cmd.ExtraFiles, cmd.Stderr = []*os.File{socket}, t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it has said why if it is gone
		_ = cmd.Wait()
	})
	return ln.Addr().String()
}

func TestProxyAndHAProxyUnderstandEachOthersHeaders(t *testing.T) {
	program, err := exec.LookPath("haproxy")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/haproxy")
	}
	if testing.Short() || err != nil {
		t.Skip("needs haproxy, and does not run under -short")
	}
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		// Each address passes from HAProxy to percore, and on to another HAProxy.
		back := startHAProxy(t, p, program, "accept-proxy", startUpstream(t, mirror), "send-proxy")
		p.configure(`listeners:
- {address: '127.0.0.1:0', `+fromLoopback+`send_proxy: v1, upstreams: [{address: '%s'}]}
- {address: '127.0.0.1:0', `+fromLoopback+`send_proxy: v2, upstreams: [{address: '%[1]s'}]}`, back)
		p.start("--config", p.path("percore.yaml"))
		for i, version := range []string{"send-proxy-v2 proxy-v2-options crc32c", "send-proxy"} {
			front := startHAProxy(t, p, program, "accept-proxy", p.addrs[i], version)
			for _, header := range []string{headerV1, "PROXY TCP6 2001:db8::1 2001:db8::2 65535 1\r\n"} {
				answer, err := exchange(front, []byte(header+"payload"))
				require.NoError(t, err)
				assert.Equal(t, header+"payload", string(answer), version)
			}
		}
	})
}

func TestProxyTellsTheUpstreamWhoConnected(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.configure(`listeners:
- {address: '127.0.0.1:0', send_proxy: v1, upstreams: &upstreams [{address: '%s'}]}
- {address: 'unix:front', send_proxy: v1, upstreams: *upstreams}`, startUpstream(t, answering("")))
		p.start("--config", p.path("percore.yaml"))
		conn := dialPeer(t, p.addr)
		want := fmt.Sprintf("PROXY TCP4 127.0.0.1 127.0.0.1 %d %d\r\n", conn.LocalAddr().(*net.TCPAddr).Port, conn.RemoteAddr().(*net.TCPAddr).Port)
		assert.Equal(t, want, mustAsk(t, conn))
		assert.Equal(t, "PROXY UNKNOWN\r\n", mustAsk(t, dialPeer(t, "unix:"+p.path("front"))))
	})
}

func TestProxySendsAClientWithoutAHelloToTheDefault(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		greeter := startUpstream(t, func(conn peerConn) {
			_, _ = io.WriteString(conn, "220 ") // the client finds out
			answering("a")(conn)
		})
		p.serve("handshake_timeout: 50ms, upstreams: [{address: '%s'}], routes: [{server_names: [a.test], upstreams: [{address: '%s'}]}]",
			greeter, startUpstream(t, answering("routed")))
		client := dialPeer(t, p.addr)
		greeting := make([]byte, 4)
		_, err := io.ReadFull(client, greeting)
		require.NoError(t, err)
		assert.Equal(t, "220 a", string(greeting)+mustAsk(t, client))

		answer, err := exchange(p.addr)
		require.NoError(t, err)
		assert.Equal(t, "220 ", string(answer))
	})
}

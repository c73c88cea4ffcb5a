package proxy_test

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// udpServer answers each datagram with its name and the datagram, unless that is "hush".
func (b *bench) udpServer(name string) *net.UDPConn {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(b, err)
	b.Cleanup(func() { conn.Close() })
	go func() {
		for buf := make([]byte, 1<<16); ; {
			n, from, err := conn.ReadFromUDPAddrPort(buf)
			if err != nil {
				return
			}
			if string(buf[:n]) != "hush" {
				_, _ = conn.WriteToUDPAddrPort(append([]byte(name), buf[:n]...), from)
			}
		}
	}()
	return conn
}

// udpClient is connected, so it takes answers only from the address that it asks.
func (b *bench) udpClient(host string) net.Conn {
	port := b.Addrs()[0].(*net.UDPAddr).AddrPort().Port()
	conn, err := net.Dial("udp", netip.AddrPortFrom(netip.MustParseAddr(host), port).String())
	require.NoError(b, err)
	b.Cleanup(func() { conn.Close() })
	return conn
}

func (b *bench) send(conn net.Conn, text string) {
	_, err := conn.Write([]byte(text))
	require.NoError(b, err)
}

func (b *bench) receive(conn net.Conn) string {
	b.Helper()
	buf := make([]byte, 1<<16)
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	n, err := conn.Read(buf)
	require.NoError(b, err)
	return string(buf[:n])
}

func (b *bench) exchange(conn net.Conn, text string) string {
	b.Helper()
	b.send(conn, text)
	return b.receive(conn)
}

func TestUDPAnswersComeWholeAndFromTheAddressAsked(t *testing.T) {
	eachBench(t, func(b *bench) {
		b.configure(`listeners: {u: {address: "udp://:0", upstreams: "udp://%s"}}`, b.udpServer("").LocalAddr())
		for _, host := range []string{"127.0.0.1", "127.0.0.7"} {
			conn := b.udpClient(host)
			for _, size := range []int{0, 1, 1400, 65507} {
				text := string(bytes.Repeat([]byte{byte(size)}, size))
				require.True(b, text == b.exchange(conn, text), size)
			}
		}
		b.awaitMetric(`datagrams_total{direction="out",listener="u"} 8`)
		b.awaitMetric(`bytes_total{direction="in",listener="u"} 133816`)
	})
}

func TestUDPSessionsAreBalancedKeptApartAndOutliveAReload(t *testing.T) {
	eachBench(t, func(b *bench) {
		const config = `listeners: {u: {address: "127.0.0.1:0", udp: true, upstreams: "%s %s"}}`
		b.configure(config, b.udpServer("a").LocalAddr(), b.udpServer("b").LocalAddr())
		clients, names := make([]net.Conn, 10), ""
		for i := range clients {
			clients[i] = b.udpClient("127.0.0.1")
			names += b.exchange(clients[i], "")
		}
		assert.Equal(b, 5, strings.Count(names, "a"))
		b.configure(config, b.udpServer("c").LocalAddr(), "")
		for round := range 20 {
			for i, conn := range clients {
				for n := range 8 {
					b.send(conn, fmt.Sprint(round, i, n))
				}
			}
			for i, conn := range clients {
				for n := range 8 {
					require.Equal(b, names[i:i+1]+fmt.Sprint(round, i, n), b.receive(conn))
				}
			}
		}
		assert.Equal(b, "c", b.exchange(b.udpClient("127.0.0.1"), ""))
	})
}

func TestUDPSessionsAreBoundedAndExpire(t *testing.T) {
	eachBench(t, func(b *bench) {
		const config = `listeners: {u: {address: 127.0.0.1:0/udp, upstreams: "%s", max_sessions: 3, %s}}`
		upstream := b.udpServer("").LocalAddr()
		b.configure(config, upstream, "")
		first := b.udpClient("127.0.0.1")
		b.exchange(first, "x")
		b.configure(config, upstream, "idle_timeout: 50ms")
		b.send(b.udpClient("127.0.0.1"), "hush")
		b.awaitMetric(`connections_closed_total{listener="u",reason="idle_timeout"} 1`)
		b.configure(config, upstream, "responses: 1")
		b.exchange(b.udpClient("127.0.0.1"), "x")
		b.awaitMetric(`connections_closed_total{listener="u",reason="finished"} 1`)
		for range 7 {
			b.send(b.udpClient("127.0.0.1"), "hush")
		}
		b.awaitMetric(`datagrams_dropped_total{listener="u",reason="max_connections"} 5`)
		b.awaitMetric(`connections_open{listener="u"} 3`)
		assert.Equal(b, "still", b.exchange(first, "still"))
		b.configure(config, upstream, "deny: 127.0.0.0/8")
		b.send(first, "x")
		b.awaitMetric(`datagrams_dropped_total{listener="u",reason="denied"} 1`)
	})
}

func TestUDPDatagramsThatAnUpstreamRefusesGoToAnother(t *testing.T) {
	eachBench(t, func(b *bench) {
		// A connected socket holds its port, and refuses everybody else.
		deaf, err := net.Dial("udp", b.udpServer("").LocalAddr().String())
		require.NoError(b, err)
		defer deaf.Close()
		b.configure(`listeners: {u: {address: "127.0.0.1:0", udp: on, upstreams: "%s %s", health_check: {interval: 1h}}}`, deaf.LocalAddr(), b.udpServer("").LocalAddr())
		for range 8 {
			conn := b.udpClient("127.0.0.1")
			for n := range 3 {
				b.send(conn, fmt.Sprint(n))
			}
			assert.Equal(b, "012", b.receive(conn)+b.receive(conn)+b.receive(conn))
		}
		b.awaitMetric(fmt.Sprintf(`upstream_up{listener="u",route="",upstream="%s"} 0`, deaf.LocalAddr()))
	})
}

func TestUDPProbesJudgeTheAnswer(t *testing.T) {
	eachBench(t, func(b *bench) {
		good, bad := b.udpServer("ok").LocalAddr(), b.udpServer("no").LocalAddr()
		b.configure(`listeners: {u: {address: "127.0.0.1:0", udp: on, upstreams: "%s %s",
  health_check: {send: ping, expect: okping, interval: 10ms, timeout: 1m}}}`, good, bad)
		b.awaitMetric(fmt.Sprintf(`upstream_up{listener="u",route="",upstream="%s"} 0`, bad))
		for range 4 {
			assert.Equal(b, "ok", b.exchange(b.udpClient("127.0.0.1"), ""))
		}
	})
}

func TestUDPAndTCPShareAPortButNotWithThemselves(t *testing.T) {
	const config = "listeners:\n- {address: ':53', udp: %v, upstreams: '10.0.0.1:53'}\n- {address: 53/udp, upstreams: '10.0.0.1:53'}"
	_, err := loadText(t, fmt.Sprintf(config, false))
	assert.NoError(t, err)
	_, err = loadText(t, fmt.Sprintf(config, true))
	assert.ErrorContains(t, err, "already taken")
}

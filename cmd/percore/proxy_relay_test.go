package main

import (
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestProxyPassesAHalfCloseOn(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		const question, answer = 100_000, 1 << 20
		upstream := newRendezvous(t)
		p.relayTo(upstream.addr)
		converse := func(first, second *net.TCPConn) {
			sent := make(chan error, 2)
			go func() { sent <- sendPattern(first, question, new(atomic.Int64)) }()
			requirePattern(t, second, question)
			go func() { sent <- sendPattern(second, answer, new(atomic.Int64)) }()
			requirePattern(t, first, answer)
			require.NoError(t, <-sent)
			require.NoError(t, <-sent)
		}
		client, server := upstream.join(p.addr)
		converse(client, server)
		record := p.awaitClosed("finished")
		assert.Positive(t, record.Duration)
		assert.Equal(t, accessLine{
			Listener: "127.0.0.1:0", Client: client.LocalAddr().String(), Local: p.addr, Upstream: upstream.addr,
			In: 1 + question, Out: answer, Reason: "finished", Duration: record.Duration,
		}, record)

		client, server = upstream.join(p.addr)
		converse(server, client)
	})
}

func TestProxyPassesAResetOn(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		upstream := newRendezvous(t)
		p.relayTo(upstream.addr)
		for _, reason := range []string{"client_error", "upstream_error"} {
			culprit, other := upstream.join(p.addr)
			if reason == "upstream_error" {
				culprit, other = other, culprit
			}
			require.NoError(t, culprit.SetLinger(0))
			require.NoError(t, culprit.Close())
			_, err := io.ReadAll(other)
			assert.ErrorIs(t, err, syscall.ECONNRESET)
			assert.Contains(t, p.awaitClosed(reason).Error, "reset")
		}
	})
}

func TestProxyHoldsAnUpstreamBackForAClientThatStopsReading(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		size := sized(1<<30, 64<<20)
		upstream := newRendezvous(t)
		p.relayTo(upstream.addr)
		client, server := upstream.join(p.addr)
		before := p.residentBytes()
		var sent atomic.Int64
		done := make(chan error, 1)
		go func() { done <- sendPattern(server, size, &sent) }()
		for last := int64(0); last == 0 || last != sent.Load(); time.Sleep(100 * time.Millisecond) {
			last = sent.Load()
		}
		assert.Less(t, int(sent.Load()), size)
		assert.Less(t, p.residentBytes()-before, 16<<20)

		for range 8 { // so that some share its core
			_, other := upstream.join(p.addr)
			other.Close()
		}
		requirePattern(t, client, size)
		require.NoError(t, <-done)
	})
}

func TestProxyClosesOnlyAConnectionThatIsSilentBothWays(t *testing.T) {
	idle := time.Duration(sized(600, 200)) * time.Millisecond
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		upstream := newRendezvous(t)
		p.relayTo(upstream.addr, "--idle-timeout", idle.String())
		last := time.Now()
		uploader, sink := upstream.join(p.addr)
		downloader, source := upstream.join(p.addr)
		for start := time.Now(); time.Since(start) < idle*3/2; time.Sleep(idle / 30) {
			previous := last
			last = time.Now()
			for from, to := range map[net.Conn]net.Conn{uploader: sink, source: downloader} {
				_, _ = from.Write([]byte{0}) // the read tells
				_, err := to.Read(make([]byte, 1))
				if err != nil && time.Since(previous) >= idle {
					t.Skip("the machine was too busy to keep the connection from going idle")
				}
				require.NoError(t, err)
			}
		}
		for _, conn := range []net.Conn{uploader, sink, downloader, source} {
			_, err := conn.Read(make([]byte, 1))
			assert.Equal(t, io.EOF, err)
			assert.GreaterOrEqual(t, time.Since(last), idle)
		}
		p.awaitClosed("idle_timeout")
	})
}

func TestProxyResetsClientsBeyondMaxConnections(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.relayTo(startUpstream(t, answering("a")), "--max-connections", "2")
		first, second := dialPeer(t, p.addr), dialPeer(t, p.addr)
		mustAsk(t, first)
		mustAsk(t, second)
		_, err := askAt(p.addr)
		assert.Regexp(t, "reset|broken pipe", err)
		p.awaitClosed("max_connections")

		first.Close()
		p.awaitClosed("finished")
		assert.Equal(t, "a", mustAsk(t, dialPeer(t, p.addr)))
		assert.Equal(t, "a", mustAsk(t, second))
	})
}

func TestProxyDoesNotSpinWhenToldNotTo(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.relayTo(startUpstream(t, answering("a")), "--cores", "1", "--no-spin")
		conn := dialPeer(t, p.addr)
		for range 200 {
			mustAsk(t, conn)
		}
		_, metrics := p.get("/metrics", nil)
		assert.Contains(t, metrics, "\npercore_core_spinning_seconds_total{core=\"0\"} 0\n")
	})
}

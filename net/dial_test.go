package net_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	stdnet "net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/net"
)

// resolverOf answers for service.test with ips, from memory.
func resolverOf(t *testing.T, ips ...netip.Addr) *stdnet.Resolver {
	contract.SetAddrs(t, "service.test", ips...)
	return &stdnet.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (stdnet.Conn, error) {
		client, server := stdnet.Pipe()
		go func() {
			defer server.Close()
			var size uint16
			_ = binary.Read(server, binary.BigEndian, &size)
			query := make([]byte, size)
			if _, err := io.ReadFull(server, query); err == nil && size > 0 {
				answer := answerQuery(query, ips)
				_, _ = server.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
			}
		}()
		return client, nil
	}}
}

// answerQuery makes the DNS message (RFC 1035) that answers an A or AAAA query.
func answerQuery(query []byte, ips []netip.Addr) []byte {
	const header, typeA = 12, 1
	end := header
	for query[end] != 0 {
		end += 1 + int(query[end])
	}
	kind := query[end+2]
	answer := append([]byte{query[0], query[1], 0x85, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, query[header:end+5]...)
	for _, ip := range ips {
		if ip.Is4() == (kind == typeA) {
			answer[7]++
			answer = append(append(answer, 0xc0, header, 0, kind, 0, 1, 0, 0, 0, 0, 0, byte(ip.BitLen()/8)), ip.AsSlice()...)
		}
	}
	return answer
}

// refusingSocket holds an address without listening on it.
func refusingSocket(t *testing.T, ip netip.Addr, port int) (sys int, addr netip.AddrPort) {
	w := contract.World(t)
	sys = bareSocket(t, stdnet.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, uint16(port))))
	contract.Cleanup(t, func() { w.Close(sys) })
	return sys, w.LocalName(sys)
}

// silentSocket listens with a full queue, so that it answers no SYN.
func silentSocket(t *testing.T, task *core.Task, ip netip.Addr, port int) netip.AddrPort {
	w := contract.World(t)
	sys, addr := refusingSocket(t, ip, port)
	require.NoError(t, w.Listen(sys, 0))
	contract.Dial(t, stdnet.TCPAddrFromAddrPort(addr))
	awaitCondition(t, task, "the queue is full", func() bool { return w.Events(sys, unix.POLLIN) != 0 })
	return addr
}

func loopbackIP(host byte) netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, host}) }

// twinIP returns an address on which other tests have no sockets, so that a port
// which is ours on another address is free here too.
func twinIP(host byte) netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 7, host}) }

func TestDialByNameFallsBackToTheAddressThatAnswers(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		defer ln.Close()
		good := ln.Addr().(*net.TCPAddr).AddrPort()
		_, refusing := refusingSocket(t, twinIP(2), int(good.Port()))
		silent := silentSocket(t, task, twinIP(3), int(good.Port()))
		// A refusal must end the head start, and silence must only use it up.
		for first, delay := range map[netip.AddrPort]time.Duration{refusing: time.Hour, silent: time.Millisecond} {
			var tried []string
			dialer := net.Dialer{
				Resolver: resolverOf(t, first.Addr(), good.Addr()), FallbackDelay: delay,
				Control: func(_, address string, _ syscall.RawConn) error { tried = append(tried, address); return nil },
			}
			conn := mustAwait(t, task, dialer.Dial("tcp", fmt.Sprint("service.test.:", good.Port())))
			assert.Equal(t, []string{first.String(), good.String()}, tried)
			assert.Equal(t, good.String(), conn.RemoteAddr().String())
			require.NoError(t, conn.Close())
		}
	})
}

func TestDialByNameAlternatesIPVersionsAndKeepsTheFirstError(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		var tried []netip.AddrPort
		dialer := net.Dialer{
			Resolver: resolverOf(t, loopbackIP(1), loopbackIP(2), netip.IPv6Loopback(), netip.IPv6Loopback()),
			Control: func(network, address string, c syscall.RawConn) error {
				tried = append(tried, netip.MustParseAddrPort(address))
				return offLoopback(network, address, c)
			},
		}
		err := failureOf(t, task, dialer.Dial("tcp", "service.test.:1"))
		if len(tried) == 2 {
			t.Skip("no IPv6 sockets")
		}
		require.Len(t, tried, 4)
		for i := range 3 {
			assert.NotEqual(t, tried[i].Addr().Is4(), tried[i+1].Addr().Is4(), "%v", tried)
		}
		assert.ErrorContains(t, err, "stopped at "+tried[0].String())
	})
}

func TestDialThatTimesOutClosesEveryAttempt(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		first := silentSocket(t, task, twinIP(2), 0)
		second := silentSocket(t, task, twinIP(3), int(first.Port()))
		dialer := net.Dialer{Resolver: resolverOf(t, first.Addr(), second.Addr()), FallbackDelay: time.Millisecond}
		dial := core.Spawn(task, dialer.Dial("tcp", fmt.Sprint("service.test.:", first.Port())))
		awaitCondition(t, task, "both are being tried", func() bool { return reactorOf(task).Descriptors() == 2 })
		dial.Abort()
		assert.Equal(t, context.Canceled, failureOf(t, task, dial.Join()))
		assert.ErrorIs(t, failureOf(t, task, core.Timeout(time.Millisecond, net.Dial("tcp", first.String()))), os.ErrDeadlineExceeded)
		assert.Zero(t, reactorOf(task).Descriptors())
		awaitReleased(t, task)
	})
}

func TestAnAttemptIsNotGivenUpForTheManyBehindIt(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		port := silentSocket(t, task, twinIP(2), 0).Port()
		ips := []netip.Addr{twinIP(2)}
		for host := byte(3); host < 14; host++ {
			ips = append(ips, silentSocket(t, task, twinIP(host), int(port)).Addr())
		}
		dialer := net.Dialer{Resolver: resolverOf(t, ips...), FallbackDelay: time.Millisecond}
		dial := core.Spawn(task, dialer.Dial("tcp", fmt.Sprint("service.test.:", port)))
		awaitCondition(t, task, "all are being tried", func() bool { return reactorOf(task).Descriptors() == len(ips) })
		dial.Abort()
		assert.Equal(t, context.Canceled, failureOf(t, task, dial.Join()))
	})
}

func TestDialErrorsReadAsTheStandardLibrarys(t *testing.T) {
	// Nothing listens on this port of a simulated host either.
	_, refusing := refusingSocket(t, loopbackIP(1), 0)
	bads := [][2]string{
		{"tcp", refusing.String()}, {"unix", t.TempDir() + "/s"}, {"sctp", refusing.String()},
		{"tcp", "127.0.0.1"}, {"tcp", "127.0.0.1:65536"}, {"tcp6", refusing.String()},
	}
	wants := make([]error, len(bads))
	for i, bad := range bads {
		_, wants[i] = stdnet.Dial(bad[0], bad[1])
	}
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for i, bad := range bads {
			want := wants[i]
			err := failureOf(t, task, net.Dial(bad[0], bad[1]))
			assert.EqualError(t, err, want.Error())
			assert.IsType(t, want, err)
			assert.Equal(t, errors.Is(want, syscall.ECONNREFUSED), errors.Is(err, syscall.ECONNREFUSED))
		}
		var dnsError *net.DNSError
		require.ErrorAs(t, failureOf(t, task, net.Dialer{Resolver: resolverOf(t)}.Dial("tcp", "nobody.test.:1")), &dnsError)
		assert.True(t, dnsError.IsNotFound)
	})
}

func TestDialerConnectsFromItsLocalAddress(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		defer ln.Close()
		dialer := net.Dialer{LocalAddr: netip.AddrPortFrom(loopbackIP(9), 0)}
		client := mustAwait(t, task, dialer.Dial("tcp", ln.Addr().String()))
		server := mustAwait(t, task, ln.Accept())
		defer closeStreams(client, server)
		assert.Equal(t, loopbackIP(9), server.RemoteAddr().(*net.TCPAddr).AddrPort().Addr())
	})
}

func TestDialThatWritesFirstIsHeardWhetherOrNotItDoes(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for _, network := range []string{"tcp", "unix"} {
			ln := listenLoopback(t, task, network)
			defer ln.Close()
			for _, greeting := range []string{"hello", ""} {
				client := mustAwait(t, task, net.Dialer{WritesFirst: true}.Dial(network, ln.Addr().String()))
				mustAwait(t, task, client.Write([]byte(greeting)))
				server := mustAwait(t, task, ln.Accept())
				assert.Equal(t, greeting, string(mustAwait(t, task, server.Peek(len(greeting)))))
				closeStreams(client, server)
			}
		}
	})
}

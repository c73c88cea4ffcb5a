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
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/net"
)

// resolverOf answers every name with ips, from memory.
func resolverOf(ips ...netip.Addr) *stdnet.Resolver {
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
	sys, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(sys) })
	require.NoError(t, unix.Bind(sys, &unix.SockaddrInet4{Addr: ip.As4(), Port: port}))
	name, err := unix.Getsockname(sys)
	require.NoError(t, err)
	return sys, netip.AddrPortFrom(ip, uint16(name.(*unix.SockaddrInet4).Port))
}

// silentSocket listens with a full queue, so that it answers no SYN.
//
//percore:ok the kernel answers these dials, not the core
func silentSocket(t *testing.T, ip netip.Addr, port int) netip.AddrPort {
	sys, addr := refusingSocket(t, ip, port)
	require.NoError(t, unix.Listen(sys, 0))
	filler, err := stdnet.Dial("tcp", addr.String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = filler.Close() })
	for queued := 0; queued <= 0; {
		queued, _ = unix.Poll([]unix.PollFd{{Fd: int32(sys), Events: unix.POLLIN}}, -1)
	}
	return addr
}

func loopbackIP(host byte) netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, host}) }

func TestDialByNameFallsBackToTheAddressThatAnswers(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		defer ln.Close()
		good := ln.Addr().(*net.TCPAddr).AddrPort()
		_, refusing := refusingSocket(t, loopbackIP(2), int(good.Port()))
		silent := silentSocket(t, loopbackIP(3), int(good.Port()))
		// A refusal must end the head start, and silence must only use it up.
		for first, delay := range map[netip.AddrPort]time.Duration{refusing: time.Hour, silent: time.Millisecond} {
			var tried []string
			dialer := net.Dialer{
				Resolver: resolverOf(first.Addr(), good.Addr()), FallbackDelay: delay,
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
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		var tried []netip.AddrPort
		dialer := net.Dialer{
			Resolver: resolverOf(loopbackIP(1), loopbackIP(2), netip.IPv6Loopback(), netip.IPv6Loopback()),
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
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		first := silentSocket(t, loopbackIP(2), 0)
		second := silentSocket(t, loopbackIP(3), int(first.Port()))
		dialer := net.Dialer{Resolver: resolverOf(first.Addr(), second.Addr()), FallbackDelay: time.Millisecond}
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
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		port := silentSocket(t, loopbackIP(2), 0).Port()
		ips := []netip.Addr{loopbackIP(2)}
		for host := byte(3); host < 14; host++ {
			ips = append(ips, silentSocket(t, loopbackIP(host), int(port)).Addr())
		}
		dialer := net.Dialer{Resolver: resolverOf(ips...), FallbackDelay: time.Millisecond}
		dial := core.Spawn(task, dialer.Dial("tcp", fmt.Sprint("service.test.:", port)))
		awaitCondition(t, task, "all are being tried", func() bool { return reactorOf(task).Descriptors() == len(ips) })
		dial.Abort()
		assert.Equal(t, context.Canceled, failureOf(t, task, dial.Join()))
	})
}

func TestDialErrorsReadAsTheStandardLibrarys(t *testing.T) {
	_, refusing := refusingSocket(t, loopbackIP(1), 0)
	missing := t.TempDir() + "/s"
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		for _, bad := range [][2]string{
			{"tcp", refusing.String()}, {"unix", missing}, {"sctp", refusing.String()},
			{"tcp", "127.0.0.1"}, {"tcp", "127.0.0.1:65536"}, {"tcp6", refusing.String()},
		} {
			_, want := stdnet.Dial(bad[0], bad[1]) //percore:ok the peer is the standard library's, and needs no core
			err := failureOf(t, task, net.Dial(bad[0], bad[1]))
			assert.EqualError(t, err, want.Error())
			assert.IsType(t, want, err)
			assert.Equal(t, errors.Is(want, syscall.ECONNREFUSED), errors.Is(err, syscall.ECONNREFUSED))
		}
		var dnsError *net.DNSError
		require.ErrorAs(t, failureOf(t, task, net.Dialer{Resolver: resolverOf()}.Dial("tcp", "nobody.test.:1")), &dnsError)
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

package net_test

import (
	"errors"
	"io"
	stdnet "net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/net"
)

func listenForAdoption(t *testing.T) *stdnet.TCPListener {
	t.Helper()
	ln, err := stdnet.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	return ln.(*stdnet.TCPListener)
}

func TestAdoptedConnOutlivesTheOriginal(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		defer ln.Close()
		original, err := stdnet.Dial("tcp", ln.Addr().String()) //percore:ok the peer is the standard library's, and needs no core
		require.NoError(t, err)
		peer := mustAwait(t, task, ln.Accept())
		defer peer.Close()
		sender := sendPattern(task, peer, 1<<20)
		letCoreTurn(t, task)

		conn, err := net.AdoptConn(task, original.(syscall.Conn))
		require.NoError(t, err)
		require.Equal(t, original.LocalAddr().String(), conn.LocalAddr().String())
		require.Equal(t, original.RemoteAddr().String(), conn.RemoteAddr().String())
		require.NoError(t, original.Close())
		require.Equal(t, 1<<20, mustAwait(t, task, receivePattern(conn, 0)))
		mustAwait(t, task, sender.Join())
		require.NoError(t, conn.Close())
		require.Equal(t, io.EOF, failureOf(t, task, peer.Read(make([]byte, 1))))
	})
}

func TestAdoptedBlockingDescriptorsDoNotBlockTheCore(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		require.NoError(t, err)
		var conns [2]*net.Conn
		for i, sys := range pair {
			file := os.NewFile(uintptr(sys), "socket")
			conns[i], err = net.AdoptConn(task, file)
			require.NoError(t, errors.Join(err, file.Close()))
			defer conns[i].Close()
		}
		sender := sendPattern(task, conns[0], 2<<20)
		require.Equal(t, 2<<20, mustAwait(t, task, receivePattern(conns[1], 0)))
		mustAwait(t, task, sender.Join())
	})
}

func TestAdoptedListenerServesAndLeavesTheOriginalListening(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		original := listenForAdoption(t)
		ln, err := net.AdoptListener(task, original)
		require.NoError(t, err)
		require.Equal(t, original.Addr().String(), ln.Addr().String())
		client, server := connectThrough(t, task, ln)
		defer client.Close()
		require.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())

		raw, err := server.SyscallConn()
		require.NoError(t, err)
		require.NoError(t, raw.Control(func(sys uintptr) {
			noDelay, err := unix.GetsockoptInt(int(sys), unix.IPPROTO_TCP, unix.TCP_NODELAY)
			require.NoError(t, err)
			require.NotZero(t, noDelay, "as on a connection from any other listener")
		}))
		task.Go(echoStream(server))
		pingStream(t, task, client)

		accepter := core.Spawn(task, ln.Accept())
		letCoreTurn(t, task)
		require.NoError(t, ln.Close())
		require.ErrorIs(t, failureOf(t, task, accepter.Join()), net.ErrClosed)
		letCoreTurn(t, task)
		late := mustAwait(t, task, net.Dial("tcp", original.Addr().String()))
		defer late.Close()
		require.NoError(t, original.SetDeadline(time.Now().Add(streamPatience)))
		accepted, err := original.Accept() //percore:ok the peer is the standard library's, and needs no core
		require.NoError(t, err)
		require.NoError(t, accepted.Close())
	})
}

func TestEveryCoreMayAdoptOneListener(t *testing.T) {
	coretest.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		original := listenForAdoption(t)
		for _, c := range task.Core().Runtime().Cores() {
			adopt := core.Async(func(task *core.Task) (*net.Listener, error) { return net.AdoptListener(task, original) })
			ln := mustAwait(t, task, core.Spawn(c, adopt).Join())
			defer ln.Close()
			c.Go(func(task *core.Task) error {
				for {
					conn, err := ln.Accept().Await(task)
					if err != nil {
						return err
					}
					task.Go(echoStream(conn))
				}
			})
		}
		require.NoError(t, original.Close())
		for range 40 {
			conn := mustAwait(t, task, net.Dial("tcp", original.Addr().String()))
			pingStream(t, task, conn)
			require.NoError(t, conn.Close())
		}
	})
}

func TestAdoptedDatagramSocketsKeepTheirPeerAndQueue(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		bound, err := stdnet.ListenUDP("udp", nil) // of both versions, where there are two
		require.NoError(t, err)
		connected, err := stdnet.DialUDP("udp", nil, &net.UDPAddr{IP: stdnet.IPv4(127, 0, 0, 1), Port: bound.LocalAddr().(*net.UDPAddr).Port}) //percore:ok the peer is the standard library's, and needs no core
		require.NoError(t, err)
		_, err = connected.Write([]byte("0")) //percore:ok the peer is the standard library's, and needs no core
		require.NoError(t, err)

		server, err := net.AdoptPacketConn(task, bound)
		require.NoError(t, errors.Join(err, bound.Close()))
		defer server.Close()
		client, err := net.AdoptPacketConn(task, connected)
		require.NoError(t, errors.Join(err, connected.Close()))
		defer client.Close()
		require.Nil(t, server.RemoteAddr())
		require.Equal(t, connected.RemoteAddr().String(), client.RemoteAddr().String())
		m := mustAwait(t, task, server.ReadFrom(make([]byte, 8)))
		mustAwait(t, task, server.WriteTo(m.Data, m.Peer))
		expectNumberedDatagrams(t, task, client, 0, 1)
	})
}

func TestAdoptingTheWrongThingSaysWhatItIs(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		socket := func(kind int) *os.File {
			sys, err := unix.Socket(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
			require.NoError(t, err)
			file := os.NewFile(uintptr(sys), "socket")
			t.Cleanup(func() { _ = file.Close() })
			return file
		}
		null, err := os.Open(os.DevNull)
		require.NoError(t, err)
		defer null.Close()
		closed := listenForAdoption(t)
		require.NoError(t, closed.Close())
		for want, wrong := range map[string]syscall.Conn{
			"this is a listener":              listenForAdoption(t),
			"this is a datagram socket":       socket(unix.SOCK_DGRAM),
			"neither connected nor listening": socket(unix.SOCK_STREAM),
			"not TCP, UDP":                    socket(unix.SOCK_SEQPACKET),
			"non-socket":                      null,
			"closed":                          closed,
		} {
			_, err := net.AdoptConn(task, wrong)
			require.ErrorContains(t, err, want)
		}
		_, err = net.AdoptListener(task, socket(unix.SOCK_DGRAM))
		require.ErrorContains(t, err, "want a listener")
		_, err = net.AdoptPacketConn(task, listenForAdoption(t))
		require.ErrorContains(t, err, "want a datagram socket")
	})
}

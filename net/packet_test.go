package net_test

import (
	"context"
	"errors"
	"fmt"
	stdnet "net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/net"
)

// bindPacket returns a datagram socket on an unused local address of network.
func bindPacket(t *testing.T, task *core.Task, network string) *net.PacketConn {
	t.Helper()
	address := map[string]string{"udp": "127.0.0.1:0", "udp4": "127.0.0.1:0", "udp6": "[::1]:0"}[network]
	if network == "unixgram" {
		address = fmt.Sprintf("@percore-packet-%d-%d", os.Getpid(), unixNames.Add(1))
	}
	c, err := net.ListenPacket(task, network, address)
	if err != nil && network == "udp6" {
		t.Skip("no IPv6 on loopback:", err)
	}
	require.NoError(t, err)
	return c
}

func dialPacketTo(t *testing.T, task *core.Task, server *net.PacketConn) *net.PacketConn {
	t.Helper()
	return mustAwait(t, task, net.DialPacket(server.LocalAddr().Network(), server.LocalAddr().String()))
}

func packetPeerOf(c *net.PacketConn) net.Peer {
	if addr, ok := c.LocalAddr().(*net.UDPAddr); ok {
		return net.Peer{AddrPort: addr.AddrPort()}
	}
	return net.Peer{Path: c.LocalAddr().String()}
}

// eachPacketPair runs test with a bound socket and one that is connected to it.
func eachPacketPair(t *testing.T, test func(t *testing.T, task *core.Task, client, server *net.PacketConn)) {
	for _, network := range []string{"udp", "udp6", "unixgram"} {
		t.Run(network, func(t *testing.T) {
			contract.Run(t, func(t *testing.T, task *core.Task) {
				server := bindPacket(t, task, network)
				defer server.Close()
				client := dialPacketTo(t, task, server)
				defer client.Close()
				test(t, task, client, server)
			})
		})
	}
}

func numberedDatagrams(n int, to net.Peer) []net.Message {
	msgs := make([]net.Message, n)
	for i := range msgs {
		msgs[i] = net.Message{Data: []byte(strconv.Itoa(i)), Peer: to}
	}
	return msgs
}

// expectNumberedDatagrams reads those from first to just before end, in batches.
func expectNumberedDatagrams(t *testing.T, task *core.Task, c *net.PacketConn, first, end int) {
	t.Helper()
	room := make([]net.Message, 100)
	for i := range room {
		room[i].Buf = make([]byte, 16)
	}
	for first < end {
		for _, m := range room[:mustAwait(t, task, c.ReadBatch(room[:min(len(room), end-first)]))] {
			require.Equal(t, strconv.Itoa(first), string(m.Data))
			first++
		}
	}
}

func expectNoDatagram(t *testing.T, task *core.Task, c *net.PacketConn) {
	t.Helper()
	_, err := core.Timeout(2*time.Millisecond, c.ReadFrom(make([]byte, 16))).Await(task)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestDatagramsKeepTheirBoundsAndSender(t *testing.T) {
	eachPacketPair(t, func(t *testing.T, task *core.Task, client, server *net.PacketConn) {
		require.Nil(t, server.RemoteAddr())
		require.Equal(t, server.LocalAddr().String(), client.RemoteAddr().String())
		buf := make([]byte, 64<<10)
		for _, text := range []string{"one", "", strings.Repeat("large", 13000)} {
			require.Equal(t, len(text), mustAwait(t, task, client.Write([]byte(text))))
			m := mustAwait(t, task, server.ReadFrom(buf))
			require.Equal(t, text, string(m.Data))
			require.Equal(t, packetPeerOf(client), m.Peer)
			require.False(t, m.Truncated)
			require.Equal(t, len(text), mustAwait(t, task, server.WriteTo(m.Data, m.Peer)))
			clear(buf)
			require.Equal(t, text, string(buf[:mustAwait(t, task, client.Read(buf))]))
		}
	})
}

func TestTruncatedDatagramIsReportedAndTheNextIsWhole(t *testing.T) {
	eachPacketPair(t, func(t *testing.T, task *core.Task, client, server *net.PacketConn) {
		for _, text := range []string{"first", "second", "fits"} {
			mustAwait(t, task, client.Write([]byte(text)))
		}
		buf := make([]byte, 4)
		n, err := core.Timeout(streamPatience, server.Read(buf)).Await(task)
		require.ErrorIs(t, err, net.ErrTruncated)
		require.Equal(t, "firs", string(buf[:n]))
		m := mustAwait(t, task, server.ReadFrom(buf))
		require.True(t, m.Truncated)
		require.Equal(t, "seco", string(m.Data))
		msgs := []net.Message{m}
		require.Equal(t, 1, mustAwait(t, task, server.ReadBatch(msgs)))
		require.False(t, msgs[0].Truncated)
		require.Equal(t, "fits", string(msgs[0].Data))
	})
}

func TestDatagramBatchesKeepTheirOrder(t *testing.T) {
	eachPacketPair(t, func(t *testing.T, task *core.Task, client, server *net.PacketConn) {
		require.Zero(t, mustAwait(t, task, client.WriteBatch(nil)))
		require.Zero(t, mustAwait(t, task, server.ReadBatch(nil)))
		for _, way := range [][2]*net.PacketConn{{client, server}, {server, client}} {
			writer := core.Spawn(task, way[0].WriteBatch(numberedDatagrams(150, packetPeerOf(way[1]))))
			expectNumberedDatagrams(t, task, way[1], 0, 150)
			require.Equal(t, 150, mustAwait(t, task, writer.Join()))
		}
	})
}

func TestDatagramBatchIsOneSystemCall(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		c := bindPacket(t, task, "udp")
		defer c.Close()
		before := reactorOf(task).Entries
		_, err := c.WriteBatch(numberedDatagrams(64, packetPeerOf(c))).Await(task)
		require.NoError(t, err)
		require.EqualValues(t, 1, reactorOf(task).Entries-before)
	})
}

func TestDatagramBatchStopsAtTheFirstThatCannotGo(t *testing.T) {
	for name, spoil := range map[string]func(*net.Message){
		"has no AddrPort": func(m *net.Message) { m.Peer = net.Peer{} },
		"non-IPv4": func(m *net.Message) {
			m.Peer.AddrPort = netip.AddrPortFrom(netip.IPv6Loopback(), m.Peer.AddrPort.Port())
		},
		"message too long": func(m *net.Message) { m.Data = make([]byte, 70000) },
		"no Data":          func(m *net.Message) { m.Buf, m.Data = m.Data, nil },
	} {
		t.Run(name, func(t *testing.T) {
			contract.Run(t, func(t *testing.T, task *core.Task) {
				c := bindPacket(t, task, "udp")
				defer c.Close()
				msgs := numberedDatagrams(5, packetPeerOf(c))
				spoil(&msgs[3])
				n, err := c.WriteBatch(msgs).Await(task)
				require.ErrorContains(t, err, name)
				require.Equal(t, 3, n)
				expectNumberedDatagrams(t, task, c, 0, 3)
				expectNoDatagram(t, task, c)
			})
		})
	}
}

func TestDatagramMisuseIsNamed(t *testing.T) {
	eachPacketPair(t, func(t *testing.T, task *core.Task, client, server *net.PacketConn) {
		p := []byte("x")
		require.ErrorIs(t, failureOf(t, task, client.WriteTo(p, packetPeerOf(server))), stdnet.ErrWriteToConnected)
		require.ErrorContains(t, failureOf(t, task, server.Write(p)), "not connected")
		require.ErrorContains(t, failureOf(t, task, net.DialPacket("tcp", server.LocalAddr().String())), "unknown network")
		reader := core.Spawn(task, server.Read(p))
		letCoreTurn(t, task)
		require.ErrorContains(t, failureOf(t, task, server.ReadFrom(p)), "another read")
		mustAwait(t, task, client.Write(p))
		require.Equal(t, 1, mustAwait(t, task, reader.Join()))
	})
}

func TestDatagramDeadlinesCanBeLifted(t *testing.T) {
	eachPacketPair(t, func(t *testing.T, task *core.Task, client, server *net.PacketConn) {
		require.NoError(t, server.SetReadDeadline(time.Now().Add(time.Millisecond)))
		require.ErrorIs(t, failureOf(t, task, server.Read(make([]byte, 8))), os.ErrDeadlineExceeded)
		require.NoError(t, client.SetWriteDeadline(time.Now().Add(-time.Second)))
		require.ErrorIs(t, failureOf(t, task, client.Write([]byte("late"))), os.ErrDeadlineExceeded)
		require.NoError(t, errors.Join(client.SetDeadline(time.Time{}), server.SetDeadline(time.Time{})))
		mustAwait(t, task, client.Write([]byte("0")))
		expectNumberedDatagrams(t, task, server, 0, 1)
	})
}

func TestDatagramReadsThatRaceATimerLoseNothing(t *testing.T) {
	eachPacketPair(t, func(t *testing.T, task *core.Task, client, server *net.PacketConn) {
		buf := make([]byte, 8)
		for i, m := range numberedDatagrams(shortened(100), net.Peer{}) {
			writer := core.Spawn(task, future.Then(core.Sleep(20*time.Microsecond), func(struct{}) *net.PacketWriteFuture { return client.Write(m.Data) }))
			n, err := core.Timeout(time.Duration(i%40)*time.Microsecond, server.Read(buf)).Await(task)
			if err != nil {
				require.ErrorIs(t, err, os.ErrDeadlineExceeded)
				n = mustAwait(t, task, server.Read(buf))
			}
			require.Equal(t, m.Data, buf[:n])
			mustAwait(t, task, writer.Join())
		}
	})
}

func TestClosedDatagramSocketEndsItsReadAndFreesItsAddress(t *testing.T) {
	eachPacketPair(t, func(t *testing.T, task *core.Task, _, server *net.PacketConn) {
		for i := range 6 {
			reader := core.Spawn(task, server.Read(make([]byte, 1)))
			letCoreTurn(t, task)
			if i%2 == 0 {
				require.NoError(t, server.Close())
			} else {
				mustAwait(t, task, core.SpawnBlocking(task, func(context.Context) (int, error) { return 0, server.Close() }).Join())
			}
			again, err := net.ListenPacket(task, server.LocalAddr().Network(), server.LocalAddr().String())
			require.NoError(t, err)
			require.ErrorIs(t, failureOf(t, task, reader.Join()), net.ErrClosed)
			require.ErrorIs(t, server.Close(), net.ErrClosed)
			server = again
		}
		require.NoError(t, server.Close())
	})
}

func TestRefusedDatagramFailsOneRead(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		other := bindPacket(t, task, "udp")
		defer other.Close()
		// A connected socket keeps its port, and refuses all but its peer.
		taken := dialPacketTo(t, task, other)
		defer taken.Close()
		client := dialPacketTo(t, task, taken)
		defer client.Close()
		reader := core.Spawn(task, client.Read(make([]byte, 8)))
		letCoreTurn(t, task)
		mustAwait(t, task, client.Write([]byte("anyone?")))
		require.ErrorIs(t, failureOf(t, task, reader.Join()), syscall.ECONNREFUSED)
		expectNoDatagram(t, task, client)
	})
}

func TestDualStackDatagramSocketAnswersIPv4(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		server, err := net.ListenPacket(task, "udp", ":0")
		require.NoError(t, err)
		defer server.Close()
		client := mustAwait(t, task, net.DialPacket("udp4", fmt.Sprint("localhost:", packetPeerOf(server).AddrPort.Port())))
		defer client.Close()
		mustAwait(t, task, client.Write([]byte("0")))
		m := mustAwait(t, task, server.ReadFrom(make([]byte, 8)))
		require.Equal(t, packetPeerOf(client).AddrPort, m.Peer.AddrPort)
		mustAwait(t, task, server.WriteBatch([]net.Message{m}))
		expectNumberedDatagrams(t, task, client, 0, 1)
	})
}

func TestWriteToAFullUnixPeerWaitsAndCountsWhatWent(t *testing.T) {
	for name, open := range map[string]func(*testing.T, *core.Task, *net.PacketConn) *net.PacketConn{
		"connected": dialPacketTo,
		"unconnected": func(t *testing.T, task *core.Task, _ *net.PacketConn) *net.PacketConn {
			return bindPacket(t, task, "unixgram")
		},
	} {
		t.Run(name, func(t *testing.T) {
			contract.Run(t, func(t *testing.T, task *core.Task) {
				server := bindPacket(t, task, "unixgram")
				defer server.Close()
				client := open(t, task, server)
				defer client.Close()
				msgs := numberedDatagrams(1000, packetPeerOf(server))
				sent, err := core.Timeout(5*time.Millisecond, client.WriteBatch(msgs)).Await(task)
				require.ErrorIs(t, err, os.ErrDeadlineExceeded)
				expectNumberedDatagrams(t, task, server, 0, sent)
				expectNoDatagram(t, task, server)

				writer := core.Spawn(task, client.WriteBatch(msgs[sent:]))
				expectNumberedDatagrams(t, task, server, sent, len(msgs))
				require.Equal(t, len(msgs)-sent, mustAwait(t, task, writer.Join()))

				writer = core.Spawn(task, client.WriteBatch(msgs))
				letCoreTurn(t, task)
				require.NoError(t, server.Close())
				require.ErrorIs(t, failureOf(t, task, writer.Join()), syscall.ECONNREFUSED)
			})
		})
	}
}

func TestTasksTakeTurnsToWriteDatagrams(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		server := bindPacket(t, task, "unixgram")
		defer server.Close()
		client := dialPacketTo(t, task, server)
		defer client.Close()
		msgs := numberedDatagrams(1010, net.Peer{})
		queue := func() []*core.JoinHandle[int] {
			writers := []*core.JoinHandle[int]{spawnInTurn(t, task, client.WriteBatch(msgs[:1000]))}
			withdrawn := spawnInTurn(t, task, client.Write([]byte("never sent")))
			for _, m := range msgs[1000:] {
				writers = append(writers, spawnInTurn(t, task, client.Write(m.Data)))
			}
			letCoreTurn(t, task)
			withdrawn.Abort()
			require.ErrorIs(t, failureOf(t, task, withdrawn.Join()), context.Canceled)
			return writers
		}
		writers := queue()
		expectNumberedDatagrams(t, task, server, 0, len(msgs))
		for _, h := range writers {
			mustAwait(t, task, h.Join())
		}

		writers = queue()
		require.NoError(t, client.SetWriteDeadline(time.Now()))
		for _, h := range writers {
			require.ErrorIs(t, failureOf(t, task, h.Join()), os.ErrDeadlineExceeded)
		}

		require.NoError(t, client.SetWriteDeadline(time.Time{}))
		writers = queue()
		require.NoError(t, client.Close())
		for _, h := range writers {
			require.ErrorIs(t, failureOf(t, task, h.Join()), net.ErrClosed)
		}
	})
}

func TestUnixDatagramPaths(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		dir, err := os.MkdirTemp("", "gram") // t.TempDir is too long for a socket
		require.NoError(t, err)
		defer os.RemoveAll(dir)
		w, path := contract.World(t), filepath.Join(dir, "s")
		require.NoError(t, w.MkdirAll(dir, 0o700))
		server, err := net.ListenPacket(task, "unixgram", path)
		require.NoError(t, err)

		nameless, err := w.Socket(unix.AF_UNIX, unix.SOCK_DGRAM)
		require.NoError(t, err)
		defer w.Close(nameless)
		require.NoError(t, w.Connect(nameless, &unix.SockaddrUnix{Name: path}))
		buf := make([]byte, 8)
		mustAwait(t, task, server.WriteTo(nil, net.Peer{Path: path}))
		require.Equal(t, net.Peer{Path: path}, mustAwait(t, task, server.ReadFrom(buf)).Peer)
		_, errno := w.SendBatch(nameless, make([]world.Message, 1))
		require.Zero(t, errno)
		require.Zero(t, mustAwait(t, task, server.ReadFrom(buf)).Peer)

		require.ErrorIs(t, failureOf(t, task, server.WriteTo(buf, net.Peer{Path: path + "x"})), os.ErrNotExist)
		require.ErrorContains(t, failureOf(t, task, server.WriteTo(buf, net.Peer{Path: path + strings.Repeat("x", 108)})), "too long")
		require.ErrorContains(t, failureOf(t, task, server.WriteTo(buf, net.Peer{Path: path + "\x00x"})), "zero byte")
		require.NoError(t, server.Close())
		require.False(t, contract.Exists(t, path))
	})
}

func TestCoresShareADatagramAddress(t *testing.T) {
	for _, network := range []string{"udp", "unixgram"} {
		t.Run(network, func(t *testing.T) {
			contract.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
				address := "127.0.0.1:0"
				if network == "unixgram" {
					address = fmt.Sprintf("@percore-packet-%d-%d", os.Getpid(), unixNames.Add(1))
				}
				var servers []*net.PacketConn
				for _, c := range task.Core().Runtime().Cores() {
					listen := core.Async(func(task *core.Task) (*net.PacketConn, error) { return net.ListenPacket(task, network, address) })
					server := mustAwait(t, task, core.Spawn(c, listen).Join())
					defer server.Close()
					servers = append(servers, server)
					c.Go(func(task *core.Task) error {
						for {
							m, err := server.ReadFrom(make([]byte, 8)).Await(task)
							if err != nil {
								return err
							}
							_, _ = server.WriteTo(m.Data, m.Peer).Await(task)
						}
					})
				}
				require.Equal(t, servers[0].LocalAddr(), servers[1].LocalAddr())
				for range 40 {
					client := dialPacketTo(t, task, servers[0])
					mustAwait(t, task, client.Write([]byte("0")))
					expectNumberedDatagrams(t, task, client, 0, 1)
					require.NoError(t, client.Close())
				}
			})
		})
	}
}

func TestDatagramRoundTripAllocatesNothing(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		server := bindPacket(t, task, "udp")
		defer server.Close()
		client := dialPacketTo(t, task, server)
		defer client.Close()
		buf := make([]byte, 8)
		msgs := []net.Message{{Buf: make([]byte, 8)}}
		require.Zero(t, testing.AllocsPerRun(100, func() {
			_, err1 := client.Write(buf).Await(task)
			_, err2 := server.ReadBatch(msgs).Await(task)
			_, err3 := server.WriteBatch(msgs).Await(task)
			_, err4 := client.ReadFrom(buf).Await(task)
			require.NoError(t, errors.Join(err1, err2, err3, err4))
		}))
	})
}

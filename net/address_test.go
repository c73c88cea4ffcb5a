package net_test

import (
	"context"
	"fmt"
	stdnet "net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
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

func needIPv6Loopback(t *testing.T) {
	ln, err := stdnet.Listen("tcp6", "[::1]:0")
	if err != nil {
		t.Skip("no IPv6 on loopback:", err)
	}
	require.NoError(t, ln.Close())
}

func portOfAddr(addr net.Addr) uint16 { return netip.MustParseAddrPort(addr.String()).Port() }

// vacantPort returns a port that is free for network in both IP versions.
func vacantPort(t *testing.T, network string) uint16 {
	var everywhere net.Addr = &net.TCPAddr{IP: stdnet.IPv6unspecified}
	if network == "udp" {
		everywhere = &net.UDPAddr{IP: stdnet.IPv6unspecified}
	}
	sys := bareSocket(t, everywhere)
	defer contract.World(t).Close(sys)
	return contract.World(t).LocalName(sys).Port()
}

// withOneAndTwoCores runs body with and without SO_REUSEPORT.
func withOneAndTwoCores(t *testing.T, run func(*testing.T, core.Config, func(*testing.T, *core.Task)), body func(t *testing.T, task *core.Task)) {
	for cores := 1; cores <= 2; cores++ {
		t.Run(fmt.Sprint(cores, " cores"), func(t *testing.T) {
			run(t, core.Config{Cores: cores, Spin: -1}, body)
		})
	}
}

// A namedServer answers each TCP client or UDP datagram with its name and core.
type namedServer struct {
	addr    net.Addr
	closers []func() error  // by core
	last    *net.PacketConn // that of the last core
	served  atomic.Int32
}

func serveName(t *testing.T, task *core.Task, network, address, name string) *namedServer {
	t.Helper()
	s := new(namedServer)
	for _, c := range task.Core().Runtime().Cores() {
		answer := fmt.Append(nil, name, c.Index())
		mustAwait(t, task, c.Go(func(task *core.Task) error {
			if strings.HasPrefix(network, "udp") {
				return s.startUDP(task, network, address, answer)
			}
			return s.startTCP(task, network, address, answer)
		}).Join())
	}
	return s
}

func (s *namedServer) startTCP(task *core.Task, network, address string, answer []byte) error {
	ln, err := net.Listen(task, network, address)
	if err != nil {
		return err
	}
	s.addr, s.closers = ln.Addr(), append(s.closers, ln.Close)
	task.Core().Go(func(task *core.Task) error {
		for {
			conn, err := ln.Accept().Await(task)
			if err != nil {
				return err
			}
			_, _ = conn.Write(answer).Await(task) // the client checks
			_ = conn.Close()
		}
	})
	return nil
}

func (s *namedServer) startUDP(task *core.Task, network, address string, answer []byte) error {
	conn, err := net.ListenPacket(task, network, address)
	if err != nil {
		return err
	}
	s.addr, s.closers, s.last = conn.LocalAddr(), append(s.closers, conn.Close), conn
	task.Core().Go(func(task *core.Task) error {
		for {
			m, err := conn.ReadFrom(make([]byte, 8)).Await(task)
			if err != nil {
				return err
			}
			s.served.Add(1)
			_, _ = conn.WriteTo(answer, m.Peer).Await(task) // the client checks
		}
	})
	return nil
}

// closeOn closes s's socket on one core, and waits for that.
func (s *namedServer) closeOn(t *testing.T, task *core.Task, index int) {
	mustAwait(t, task, task.Core().Runtime().Cores()[index].Go(func(*core.Task) error {
		_ = s.closers[index]()
		return nil
	}).Join())
}

func (s *namedServer) close(t *testing.T, task *core.Task) {
	for i := range s.closers {
		s.closeOn(t, task, i)
	}
}

// askName returns the answer of the namedServer at host and port.
func askName(t *testing.T, task *core.Task, network, host string, port uint16) string {
	t.Helper()
	address, buf := stdnet.JoinHostPort(host, fmt.Sprint(port)), make([]byte, 32)
	if network == "udp" {
		conn := mustAwait(t, task, net.DialPacket(network, address))
		defer conn.Close()
		mustAwait(t, task, conn.Write([]byte("?")))
		return string(buf[:mustAwait(t, task, conn.Read(buf))])
	}
	conn := mustAwait(t, task, net.Dial(network, address))
	defer conn.Close()
	return string(buf[:mustAwait(t, task, conn.Read(buf))])
}

func listenError(task *core.Task, network, address string) error {
	if network == "udp" {
		_, err := net.ListenPacket(task, network, address)
		return err
	}
	_, err := net.Listen(task, network, address)
	return err
}

func TestWildcardsServeTheIPVersionsThatTheyName(t *testing.T) {
	needIPv6Loopback(t)
	withOneAndTwoCores(t, contract.RunConfig, func(t *testing.T, task *core.Task) {
		for _, network := range []string{"tcp", "udp"} {
			for _, test := range []struct {
				hosts      []string
				ipv4, ipv6 string // who serves it
			}{
				{[]string{""}, "", ""},
				{[]string{"[::]"}, "[::]", "[::]"},
				{[]string{"0.0.0.0", "[::1]"}, "0.0.0.0", "[::1]"},
				{[]string{"0.0.0.0", "[::]"}, "0.0.0.0", "[::]"},
				{[]string{"[::]", "0.0.0.0"}, "0.0.0.0", "[::]"},
			} {
				port := vacantPort(t, network)
				var servers []*namedServer
				for _, host := range test.hosts {
					servers = append(servers, serveName(t, task, network, fmt.Sprint(host, ":", port), host+" on "))
				}
				for range 4 {
					assert.Regexp(t, `^\Q`+test.ipv4+` on `, askName(t, task, network, "127.0.0.1", port), "%s %q", network, test.hosts)
					assert.Regexp(t, `^\Q`+test.ipv6+` on `, askName(t, task, network, "::1", port), "%s %q", network, test.hosts)
				}
				taken := append([]string{""}, test.hosts...)
				if !slices.Equal(test.hosts, []string{"[::]"}) {
					taken = append(taken, "0.0.0.0")
				}
				for _, host := range taken {
					require.ErrorIs(t, listenError(task, network, fmt.Sprint(host, ":", port)), syscall.EADDRINUSE, "%s %q after %q", network, host, test.hosts)
				}
				for _, s := range servers {
					s.close(t, task)
				}
			}
		}
	})
}

func TestALaterSocketWithReusePortGetsNoClients(t *testing.T) {
	needIPv6Loopback(t)
	stranger := stdnet.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(sys uintptr) { _ = unix.SetsockoptInt(int(sys), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
	}}
	coretest.RunConfig(t, core.Config{Cores: 3, Spin: -1}, func(t *testing.T, task *core.Task) {
		for _, network := range []string{"tcp", "udp"} {
			for _, host := range []string{"127.0.0.1", "::1"} {
				s := serveName(t, task, network, stdnet.JoinHostPort(host, "0"), "")
				// The strangers never answer, so a client of theirs fails the test.
				for range 2 {
					if network == "tcp" {
						ln, err := stranger.Listen(t.Context(), network, s.addr.String())
						require.NoError(t, err)
						defer ln.Close()
					} else {
						c, err := stranger.ListenPacket(t.Context(), network, s.addr.String())
						require.NoError(t, err)
						defer c.Close()
					}
				}
				coresThatServe := func() (cores []string) {
					for range 60 {
						cores = append(cores, askName(t, task, network, host, portOfAddr(s.addr)))
					}
					slices.Sort(cores)
					return slices.Compact(cores)
				}
				assert.Equal(t, []string{"0", "1", "2"}, coresThatServe())
				s.closeOn(t, task, 1)
				assert.Equal(t, []string{"0", "2"}, coresThatServe())
				s.close(t, task)
			}
		}
	})
}

func TestAnEarlierSocketWithReusePortIsNotJoined(t *testing.T) {
	contract.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		shared := net.ListenConfig{SharePort: true, Spread: net.ThisCore}
		ln, err := shared.Listen(task, "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer ln.Close()
		conn, err := shared.ListenPacket(task, "udp", "127.0.0.1:0")
		require.NoError(t, err)
		defer conn.Close()
		assert.ErrorIs(t, listenError(task, "tcp", ln.Addr().String()), syscall.EADDRINUSE)
		assert.ErrorIs(t, listenError(task, "udp", conn.LocalAddr().String()), syscall.EADDRINUSE)
	})
}

func TestDatagramsAreAnsweredFromTheAddressAsked(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for _, address := range []string{"0.0.0.0:0", ":0", "adopted"} {
			var server *net.PacketConn
			var err error
			if address == "adopted" {
				if contract.Simulated(t) {
					continue // the standard library's sockets are real
				}
				original, listenErr := stdnet.ListenUDP("udp", nil)
				require.NoError(t, listenErr)
				defer original.Close()
				server, err = net.AdoptPacketConn(task, original)
			} else {
				server, err = net.ListenPacket(task, "udp", address)
			}
			require.NoError(t, err)
			defer server.Close()
			client := bindPacket(t, task, "udp")
			defer client.Close()

			// One client asks at three addresses before any is answered.
			msgs := make([]net.Message, 3)
			for i := range msgs {
				asked := netip.AddrPortFrom(loopbackIP(byte(i+1)), portOfAddr(server.LocalAddr()))
				mustAwait(t, task, client.WriteTo([]byte(asked.String()), net.Peer{AddrPort: asked}))
				msgs[i].Buf = make([]byte, 32)
			}
			for got := 0; got < len(msgs); {
				got += mustAwait(t, task, server.ReadBatch(msgs[got:]))
			}
			mustAwait(t, task, server.WriteBatch(msgs))
			for _, m := range msgs {
				mustAwait(t, task, server.WriteTo(m.Data, m.Peer))
			}
			for range 2 * len(msgs) {
				m := mustAwait(t, task, client.ReadFrom(make([]byte, 32)))
				assert.Equal(t, string(m.Data), m.Peer.String(), address)
			}
		}
	})
}

// expectEachHandledOnce sends datagrams to a broadcast or multicast address.
func expectEachHandledOnce(t *testing.T, task *core.Task, to netip.AddrPort, servers ...*namedServer) {
	t.Helper()
	network := "udp6"
	if to.Addr().Is4() {
		network = "udp4"
	}
	client, err := net.ListenPacket(task, network, ":0")
	require.NoError(t, err)
	defer client.Close()
	for _, s := range servers {
		s.served.Store(0)
	}
	const count = 10
	for range count {
		mustAwait(t, task, client.WriteTo([]byte("?"), net.Peer{AddrPort: to}))
		mustAwait(t, task, client.Read(make([]byte, 32)))
	}
	letCoreTurn(t, task)
	expectNoDatagram(t, task, client)
	var served int32
	for _, s := range servers {
		served += s.served.Load()
	}
	assert.EqualValues(t, count, served, "%v", to)
}

func TestABroadcastIsHandledOnce(t *testing.T) {
	needIPv6Loopback(t)
	coretest.RunConfig(t, core.Config{Cores: 3, Spin: -1}, func(t *testing.T, task *core.Task) {
		for _, hosts := range [][]string{{""}, {"0.0.0.0"}, {"127.255.255.255"}, {"[::]", "0.0.0.0"}} {
			to := netip.AddrPortFrom(netip.MustParseAddr("127.255.255.255"), vacantPort(t, "udp"))
			var servers []*namedServer
			for _, host := range hosts {
				s := serveName(t, task, "udp", fmt.Sprint(host, ":", to.Port()), "")
				defer s.close(t, task)
				servers = append(servers, s)
			}
			expectEachHandledOnce(t, task, to, servers...)
		}
	})
}

func TestAnotherCoreTakesBroadcastsWhenTheFirstHasClosed(t *testing.T) {
	contract.RunConfig(t, core.Config{Cores: 3, Spin: -1}, func(t *testing.T, task *core.Task) {
		s := serveName(t, task, "udp", "0.0.0.0:0", "")
		defer s.close(t, task)
		s.closeOn(t, task, 0)
		expectEachHandledOnce(t, task, netip.AddrPortFrom(netip.MustParseAddr("127.255.255.255"), portOfAddr(s.addr)), s)
	})
}

// keepAliveOf returns conn's SO_KEEPALIVE, idle time, interval and count.
func keepAliveOf(t *testing.T, conn *net.Conn) (values [4]int) {
	withDescriptor(t, conn, func(sys int) {
		values[0], _ = contract.World(t).Option(sys, unix.SOL_SOCKET, unix.SO_KEEPALIVE)
		for i, name := range []int{unix.TCP_KEEPIDLE, unix.TCP_KEEPINTVL, unix.TCP_KEEPCNT} {
			if values[0] != 0 {
				values[i+1], _ = contract.World(t).Option(sys, unix.IPPROTO_TCP, name)
			}
		}
	})
	return values
}

func TestKeepAlivesAreOnUnlessTunedOrTurnedOff(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for _, test := range []struct {
			idle   time.Duration
			config net.KeepAliveConfig
			want   [4]int
		}{
			{want: [4]int{1, 15, 15, 9}},
			{idle: time.Minute, want: [4]int{1, 60, 15, 9}},
			{idle: -1},
			{config: net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 3}, want: [4]int{1, 2, 1, 3}},
		} {
			ln, err := net.ListenConfig{KeepAlive: test.idle, KeepAliveConfig: test.config}.Listen(task, "tcp", "127.0.0.1:0")
			require.NoError(t, err)
			for range 3 {
				client := mustAwait(t, task, net.Dialer{KeepAlive: test.idle, KeepAliveConfig: test.config}.Dial("tcp", ln.Addr().String()))
				server := mustAwait(t, task, ln.Accept())
				assert.Equal(t, test.want, keepAliveOf(t, client))
				assert.Equal(t, test.want, keepAliveOf(t, server))
				closeStreams(client, server)
			}
			require.NoError(t, ln.Close())
		}
	})
}

func TestAdoptedSocketsGetKeepAlivesUnlessTheyHaveSome(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		original, err := (&stdnet.ListenConfig{KeepAlive: -1}).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer original.Close()
		for idle, want := range map[time.Duration][4]int{-1: {1, 15, 15, 9}, time.Minute: {1, 60, 15, 9}} {
			dialled, err := (&stdnet.Dialer{KeepAlive: idle}).Dial("tcp", original.Addr().String()) //percore:ok the peer is the standard library's, and needs no core
			require.NoError(t, err)
			defer dialled.Close()
			conn, err := net.AdoptConn(task, dialled.(syscall.Conn))
			require.NoError(t, err)
			defer conn.Close()
			assert.Equal(t, want, keepAliveOf(t, conn))
		}
		ln, err := net.AdoptListener(task, original.(syscall.Conn))
		require.NoError(t, err)
		defer ln.Close()
		queueClients(t, ln.Addr(), 1)
		for range 3 { // two of them were waiting already
			conn := mustAwait(t, task, ln.Accept())
			assert.Equal(t, [4]int{1, 15, 15, 9}, keepAliveOf(t, conn))
			require.NoError(t, conn.Close())
		}
	})
}

func TestDialWaitsForRoomInAUnixBacklog(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		address := fmt.Sprintf("@percore-full-%d-%d", os.Getpid(), unixNames.Add(1))
		ln, err := net.ListenConfig{Backlog: 4}.Listen(task, "unix", address)
		require.NoError(t, err)
		var dials []*core.JoinHandle[*net.Conn]
		dialMany := func() {
			dials = nil
			for range 40 {
				dials = append(dials, core.Spawn(task, net.Dial("unix", address)))
			}
			letCoreTurn(t, task)
		}
		dialMany()
		require.ErrorIs(t, failureOf(t, task, core.Timeout(5*time.Millisecond, net.Dial("unix", address))), os.ErrDeadlineExceeded)
		for range dials {
			require.NoError(t, mustAwait(t, task, ln.Accept()).Close())
		}
		for _, dial := range dials {
			require.NoError(t, mustAwait(t, task, dial.Join()).Close())
		}

		queueClients(t, ln.Addr(), 5)
		dialMany()
		require.NoError(t, ln.Close())
		for _, dial := range dials {
			require.ErrorIs(t, failureOf(t, task, dial.Join()), syscall.ECONNREFUSED)
		}
	})
}

func TestDialGivesUpOnAUnixBacklogThatStaysFull(t *testing.T) {
	contract.RunConfig(t, core.Config{PauseClock: true}, func(t *testing.T, task *core.Task) {
		ln, err := net.ListenConfig{Backlog: 1}.Listen(task, "unix", "")
		require.NoError(t, err)
		defer ln.Close()
		queueClients(t, ln.Addr(), 2)
		_, err = net.Dial("unix", ln.Addr().String()).Await(task)
		assert.ErrorIs(t, err, syscall.ETIMEDOUT)
	})
}

func TestUnixNamesKeepEveryByte(t *testing.T) {
	t.Chdir(t.TempDir())
	contract.Run(t, func(t *testing.T, task *core.Task) {
		unique := fmt.Sprintf("@percore-%d-%d", os.Getpid(), unixNames.Add(1))
		for _, name := range []string{unique + "\x00more", unique + strings.Repeat("x", 108-len(unique)), "./@file"} {
			ln, err := net.Listen(task, "unix", name)
			require.NoError(t, err)
			assert.Equal(t, name, ln.Addr().String())
			closeStreams(connectThrough(t, task, ln))
			require.NoError(t, ln.Close())
		}
		_, err := net.Listen(task, "unix", "short\x00long")
		assert.ErrorContains(t, err, "zero byte")
		assert.False(t, contract.Exists(t, "short"))
	})
}

func TestASocketFileIsRemovedOnlyWhenNothingNeedsIt(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		home := t.TempDir()
		t.Chdir(home)
		listen := func() *net.Listener {
			ln, err := net.Listen(task, "unix", "s")
			require.NoError(t, err)
			require.Error(t, failureOf(t, task, core.Timeout(time.Millisecond, ln.Accept())))
			return ln
		}
		adopt := func(ln *net.Listener) *net.Listener {
			adopted, err := net.AdoptListener(task, ln)
			require.NoError(t, err)
			return adopted
		}

		ln := listen()
		require.NoError(t, adopt(ln).Close())
		require.NoError(t, ln.Close())
		assert.False(t, contract.Exists(t, "s"), "its copy has gone")

		ln = listen()
		require.NoError(t, contract.World(t).Remove("s"))
		successor := listen()
		require.NoError(t, ln.Close())
		assert.True(t, contract.Exists(t, "s"), "it is the successor's")
		require.NoError(t, os.Chdir("/"))
		require.NoError(t, successor.Close())
		require.NoError(t, os.Chdir(home))
		assert.False(t, contract.Exists(t, "s"), "the directory was changed")

		ln = listen()
		adopted := adopt(ln)
		defer adopted.Close()
		require.NoError(t, ln.Close())
		require.Error(t, failureOf(t, task, core.Timeout(time.Millisecond, adopted.Accept())), "no probe is taken for a client")
		closeStreams(connectThrough(t, task, adopted))
	})
}

func TestClosingFreesTheAddressAtOnceForAnybody(t *testing.T) {
	withOneAndTwoCores(t, contract.RunConfig, func(t *testing.T, task *core.Task) {
		for range 10 {
			for _, network := range []string{"tcp", "unix"} {
				ln := listenLoopback(t, task, network)
				adopted, err := net.AdoptListener(task, ln)
				require.NoError(t, err)
				for _, ln := range []*net.Listener{ln, adopted} {
					require.Error(t, failureOf(t, task, core.Timeout(100*time.Microsecond, ln.Accept())))
				}
				require.NoError(t, ln.Close())
				require.NoError(t, adopted.Close())
				again := bareSocket(t, ln.Addr())
				require.NoError(t, contract.World(t).Listen(again, 1))
				contract.World(t).Close(again)
			}
			conn := bindPacket(t, task, "udp")
			require.Error(t, failureOf(t, task, core.Timeout(100*time.Microsecond, conn.Read(nil))))
			require.NoError(t, conn.Close())
			contract.World(t).Close(bareSocket(t, conn.LocalAddr()))
		}
	})
}

func TestListenWaitsForAnAddressThatIsAboutToBeReleased(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		w := contract.World(t)
		dying := bareSocket(t, &net.TCPAddr{IP: loopbackIP(1).AsSlice()})
		require.NoError(t, w.Listen(dying, 1))
		task.Go(func(*core.Task) error { // which runs once Listen waits
			w.Close(dying)
			return nil
		})
		ln, err := net.Listen(task, "tcp", w.LocalName(dying).String())
		require.NoError(t, err)
		require.NoError(t, ln.Close())
	})
}

func TestADuplicateKeepsItsShareWhenItsCoreCloses(t *testing.T) {
	contract.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		sibling := mustAwait(t, task, core.Spawn(task.Core().Runtime().Cores()[1], core.Async(func(task *core.Task) (*net.Listener, error) {
			return net.Listen(task, "tcp", ln.Addr().String())
		})).Join())
		defer sibling.Close()
		take := duplicateOf(t, task, ln)
		require.NoError(t, ln.Close())
		queueClients(t, ln.Addr(), 40)
		take()
	})
}

func TestCoresThatGetANamesAddressesInTurnListenOnOne(t *testing.T) {
	defer func(r *stdnet.Resolver) { stdnet.DefaultResolver = r }(stdnet.DefaultResolver)
	contract.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		var addrs []string
		ips := []netip.Addr{loopbackIP(2), loopbackIP(3)}
		for _, c := range task.Core().Runtime().Cores() {
			stdnet.DefaultResolver = resolverOf(t, slices.Clone(ips)...)
			slices.Reverse(ips)
			ln := mustAwait(t, task, core.Spawn(c, core.Async(func(task *core.Task) (*net.Listener, error) {
				return net.Listen(task, "tcp", "service.test.:0")
			})).Join())
			defer ln.Close()
			addrs = append(addrs, ln.Addr().String())
		}
		assert.Equal(t, addrs[0], addrs[1])
	})
}

func TestACancelledLookUpSaysOnlyThat(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		var asked atomic.Bool
		silent := &stdnet.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (stdnet.Conn, error) {
			asked.Store(true)
			<-ctx.Done()
			return nil, ctx.Err()
		}}
		dial := core.Spawn(task, net.Dialer{Resolver: silent}.Dial("tcp", "service.test.:1"))
		awaitCondition(t, task, "the name server is asked", asked.Load)
		dial.Abort()
		assert.Equal(t, context.Canceled, failureOf(t, task, dial.Join()))
	})
}

func TestALocalAddressChoosesTheIPVersionUnlessItIsAWildcard(t *testing.T) {
	needIPv6Loopback(t)
	contract.Run(t, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		defer ln.Close()
		dialer := net.Dialer{LocalAddr: netip.MustParseAddrPort("[::]:0")}
		require.NoError(t, mustAwait(t, task, dialer.Dial("tcp", ln.Addr().String())).Close())
		dialer.LocalAddr = netip.MustParseAddrPort("[::1]:0")
		assert.ErrorContains(t, failureOf(t, task, dialer.Dial("tcp", ln.Addr().String())), "no suitable address")
	})
}

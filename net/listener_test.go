package net_test

import (
	"context"
	"errors"
	"fmt"
	stdnet "net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/net"
)

// awaitReleased waits until the core has released every closed descriptor.
func awaitReleased(t *testing.T, task *core.Task) {
	t.Helper()
	home := reactorOf(task)
	awaitCondition(t, task, "closed sockets are released", func() bool { return home.Table.Open() == home.Unclosed() })
}

// cancelAfter cancels f once the loop has turned so often, and gives its outcome.
func cancelAfter[T any](task *core.Task, turns int, f future.Future[T]) (T, error) {
	for range turns {
		if p := f.Poll(future.ContextOf(task)); p.Ready {
			return p.Value, p.Err
		}
		_, _ = core.Sleep(time.Nanosecond).Await(task)
	}
	f.Cancel()
	return future.Await(task, f)
}

// A lateCancel is a dial that is cancelled only once its handshake is done. Even
// on loopback that can take a while: before Linux 6.5, a busy CPU leaves packets to ksoftirqd.
type lateCancel struct {
	future.Future[*net.Conn]
	world  world.World
	socket int
}

func dialWithLateCancel(t *testing.T, address string) *lateCancel {
	d := &lateCancel{world: contract.World(t)}
	d.Future = net.Dialer{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(sys uintptr) { d.socket = int(sys) })
	}}.Dial("tcp", address)
	return d
}

func (d *lateCancel) Cancel() {
	for start := time.Now(); d.world.Events(d.socket, unix.POLLOUT) == 0 && time.Since(start) < streamPatience; {
		time.Sleep(50 * time.Microsecond) //percore:ok the core must not turn
	}
	d.Future.Cancel()
}

func TestCancelledAcceptsAndDialsServeOrCloseEveryClient(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		before := contract.Descriptors(t)
		ln := listenLoopback(t, task, "tcp")
		for i := range contract.Rounds(t, 10_000) {
			// The dial is cancelled with its handshake done, and the accept with
			// its connection at hand.
			accept, connect := ln.Accept(), dialWithLateCancel(t, ln.Addr().String())
			require.False(t, accept.Poll(future.ContextOf(task)).Ready)
			client, err := cancelAfter(task, 1+i%2, connect)
			if err != nil {
				require.Equal(t, context.Canceled, err)
			}
			server, err := cancelAfter(task, i%3/2, accept)
			if err != nil {
				require.Equal(t, context.Canceled, err)
				server = mustAwait(t, task, ln.Accept())
			}
			if client != nil {
				require.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
				require.NoError(t, client.Reset())
			}
			require.Error(t, failureOf(t, task, server.Peek(1)), "the client has gone")
			require.NoError(t, server.Reset())
		}
		require.NoError(t, ln.Close())
		awaitReleased(t, task)
		assert.LessOrEqual(t, contract.Descriptors(t), before)
	})
}

func TestClosingAListenerEndsAcceptAndResetsWaitingClients(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		idle := listenLoopback(t, task, "tcp")
		accept := core.Spawn(task, idle.Accept())
		letCoreTurn(t, task)
		go idle.Close()
		assert.ErrorIs(t, failureOf(t, task, accept.Join()), net.ErrClosed)
		assert.ErrorIs(t, idle.Close(), net.ErrClosed)

		ln := listenLoopback(t, task, "tcp")
		require.Error(t, failureOf(t, task, core.Timeout(0, ln.Accept())))
		var clients []*net.Conn
		for range 50 {
			clients = append(clients, mustAwait(t, task, net.Dial("tcp", ln.Addr().String())))
		}
		defer closeStreams(clients...)
		require.NoError(t, ln.Close())
		for _, client := range clients {
			require.ErrorIs(t, failureOf(t, task, client.Peek(1)), syscall.ECONNRESET)
		}
	})
}

func TestAddressIsFreeAsSoonAsItsListenerIsClosed(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		path := filepath.Join(contract.TempDir(t), "s")
		file, err := net.Listen(task, "unix", path)
		require.NoError(t, err)
		for _, ln := range []*net.Listener{listenLoopback(t, task, "tcp"), listenLoopback(t, task, "unix"), file} {
			for range 20 {
				require.Error(t, failureOf(t, task, core.Timeout(time.Microsecond, ln.Accept())))
				require.NoError(t, ln.Close())
				ln, err = net.Listen(task, ln.Addr().Network(), ln.Addr().String())
				require.NoError(t, err)
			}
			require.NoError(t, ln.Close())
		}
		assert.False(t, contract.Exists(t, path))
	})
}

// listenElsewhere has a runtime of its own listen on address, and stop again. To
// the kernel and to this package, that is what another process does.
func listenElsewhere(config net.ListenConfig, address string) future.Future[struct{}] {
	return core.Async(func(task *core.Task) (struct{}, error) {
		return core.SpawnBlocking(task, func(ctx context.Context) (struct{}, error) {
			return struct{}{}, core.Run(ctx, core.Config{Cores: 2, StallThreshold: -1}, func(task *core.Task) error {
				ln, err := config.Listen(task, "tcp", address)
				if err != nil {
					return err
				}
				return ln.Close()
			})
		}).Join().Await(task)
	})
}

func TestOthersAreRefusedTheAddressUnlessBothShareIt(t *testing.T) {
	contract.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		for _, share := range []bool{false, true} {
			config := net.ListenConfig{SharePort: share}
			ln, err := config.Listen(task, "tcp", "127.0.0.1:0")
			require.NoError(t, err)
			address := ln.Addr().String()
			assert.ErrorIs(t, failureOf(t, task, listenElsewhere(net.ListenConfig{}, address)), syscall.EADDRINUSE)
			if share {
				mustAwait(t, task, listenElsewhere(config, address))
			} else {
				want := error(&net.OpError{Op: "listen", Net: "tcp", Addr: ln.Addr(), Err: os.NewSyscallError("bind", syscall.EADDRINUSE)})
				if !contract.Simulated(t) {
					_, want = stdnet.Listen("tcp", address)
				}
				_, err = net.Listen(task, "tcp", address)
				assert.EqualError(t, err, want.Error())
			}
			require.NoError(t, ln.Close())
		}
	})
}

func TestACoreCanJoinByThePortThatAnotherWasGiven(t *testing.T) {
	contract.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		first := listenLoopback(t, task, "tcp")
		defer first.Close()
		mustAwait(t, task, task.Core().Runtime().Cores()[1].Go(func(task *core.Task) error {
			second, err := net.Listen(task, "tcp", first.Addr().String())
			if err != nil {
				return err
			}
			return second.Close()
		}).Join())
	})
}

// greetOnEveryCore has each core accept clients, tell them its index, and echo.
func greetOnEveryCore(t *testing.T, task *core.Task, config net.ListenConfig, network, address string) (addr net.Addr, stop func()) {
	var listeners []*net.Listener
	for _, c := range task.Core().Runtime().Cores() {
		ln := mustAwait(t, task, core.Spawn(c, core.Async(func(task *core.Task) (*net.Listener, error) {
			return config.Listen(task, network, address)
		})).Join())
		listeners = append(listeners, ln)
		require.Equal(t, listeners[0].Addr(), ln.Addr())
		c.Go(func(task *core.Task) error {
			for {
				conn, err := ln.Accept().Await(task)
				if err != nil {
					return err
				}
				_, _ = conn.Write([]byte{byte(c.Index())}).Await(task) // the client checks
				task.Go(echoStream(conn))
			}
		})
	}
	return listeners[0].Addr(), func() {
		for _, ln := range listeners {
			_ = ln.Close()
		}
	}
}

func TestCoresShareTheClientsOfOneAddress(t *testing.T) {
	const cores = 2
	for name, test := range map[string]struct {
		spread           net.Spread
		network, address string
	}{
		"by hash": {net.ByHash, "tcp", "127.0.0.1:0"},
		"by load": {net.ByLoad, "tcp", "127.0.0.1:0"},
		"unix":    {net.ByHash, "unix", fmt.Sprint("@percore-shared-", os.Getpid())},
	} {
		t.Run(name, func(t *testing.T) {
			contract.RunConfig(t, core.Config{Cores: cores, Spin: -1}, func(t *testing.T, task *core.Task) {
				addr, stop := greetOnEveryCore(t, task, net.ListenConfig{Spread: test.spread}, test.network, test.address)
				defer stop()
				var long, short [cores]atomic.Int32
				connect := func(task *core.Task, served *[cores]atomic.Int32) *net.Conn {
					conn := mustAwait(t, task, net.Dial(test.network, addr.String()))
					served[mustAwait(t, task, conn.Peek(1))[0]].Add(1)
					return conn
				}
				for range 8 {
					defer connect(task, &long).Close()
				}
				if name != "by hash" {
					assert.EqualValues(t, 8/cores, long[0].Load())
				}
				const clients = 20
				each := max(shortened(25), 10)
				set := core.NewJoinSet[int](task)
				for range clients {
					set.Go(func(task *core.Task) (int, error) {
						for range each {
							_ = connect(task, &short).Reset()
						}
						return 0, nil
					})
				}
				mustAwait(t, task, set.Wait())
				// By load, a core that gets less CPU rightly gets fewer clients.
				least := 0
				if name == "by hash" {
					least = clients * each / cores / 2
				}
				for i := range short {
					assert.Greater(t, int(short[i].Load()), least, "core %d", i)
				}
			})
		})
	}
}

// offLoopback stops a socket before it is bound, and reports its address.
func offLoopback(_, address string, _ syscall.RawConn) error {
	return errors.New("stopped at " + address)
}

func TestListenReadsAddressesAsTheStandardLibraryDoes(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for _, address := range []string{"", ":", ":0", "0.0.0.0:0"} {
			_, err := net.ListenConfig{Control: offLoopback}.Listen(task, "tcp4", address)
			assert.ErrorContains(t, err, "stopped at 0.0.0.0:0", "%q", address)
		}
		for _, address := range []string{"127.0.0.1:", "localhost:0", "[::ffff:127.0.0.1]:0"} {
			ln, err := net.Listen(task, "tcp", address)
			require.NoError(t, err, address)
			assert.Regexp(t, `^127\.0\.0\.1:[1-9]`, ln.Addr().String())
			require.NoError(t, ln.Close())
		}
		for _, bad := range [][2]string{{"sctp", "127.0.0.1:0"}, {"tcp", "127.0.0.1"}, {"tcp", "127.0.0.1:65536"}, {"tcp4", "[::1]:0"}} {
			_, want := stdnet.Listen(bad[0], bad[1])
			_, err := net.Listen(task, bad[0], bad[1])
			assert.EqualError(t, err, want.Error())
		}
		_, err := net.Listen(task, "unix", "@"+strings.Repeat("x", 200))
		assert.ErrorContains(t, err, "limited to 107 bytes")
		_, err = net.ListenConfig{Backlog: -1}.Listen(task, "tcp", "127.0.0.1:0")
		assert.ErrorContains(t, err, "Backlog -1")
	})
}

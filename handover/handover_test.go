package handover_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	stdnet "net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/handover"
	"github.com/percore/percore/net"
)

const patience = time.Minute

// A service is generations of a server that tells its clients its name. They
// share this process, but no descriptor.
type service struct {
	t         *testing.T
	backend   core.Backend
	path      string
	mu        sync.Mutex
	addresses map[string]string // by network
}

func eachService(t *testing.T, test func(t *testing.T, s *service)) {
	t.Parallel()
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		dir, err := os.MkdirTemp("", "handover") // t.TempDir is too long for a socket's path
		require.NoError(t, err)
		t.Cleanup(func() { os.RemoveAll(dir) })
		test(t, &service{t: t, backend: backend, path: filepath.Join(dir, "door"), addresses: map[string]string{
			"tcp": "127.0.0.1:0", "udp": "127.0.0.1:0", "unix": filepath.Join(dir, "socket"),
		}})
	})
}

func (s *service) address(network string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addresses[network]
}

func (s *service) learn(addr net.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.addresses[addr.Network()] = addr.String()
}

type generation struct {
	stop  context.CancelFunc
	ended chan struct{}
	err   error
}

func (g *generation) wait(t *testing.T) error {
	select {
	case <-g.ended:
	case <-time.After(patience):
		require.FailNow(t, "a generation did not end")
	}
	return g.err
}

// start returns once every core has listened. Each then calls beforeReady, if that is set.
func (s *service) start(name string, cores int, beforeReady func(*core.Task) error) *generation {
	ctx, stop := context.WithCancel(context.Background())
	g, listening := &generation{stop: stop, ended: make(chan struct{})}, make(chan struct{}, cores)
	greet := func(t *core.Task, conn *net.Conn) error {
		_, err := conn.Write([]byte(name)).Await(t)
		return err
	}
	main := func(t *core.Task, ready func()) error {
		tcp, tcpErr := net.Listen(t, "tcp", s.address("tcp"))
		unix, unixErr := net.Listen(t, "unix", s.address("unix"))
		udp, udpErr := net.ListenPacket(t, "udp", s.address("udp"))
		if err := errors.Join(tcpErr, unixErr, udpErr); err != nil {
			return err
		}
		s.learn(tcp.Addr())
		s.learn(udp.LocalAddr())
		t.GoBackground(func(t *core.Task) error {
			for {
				m, err := udp.ReadFrom(make([]byte, 8)).Await(t)
				if err != nil {
					return err
				}
				_, _ = udp.WriteTo([]byte(name), m.Peer).Await(t) // the client would notice
			}
		})
		_, err := core.All(
			func(t *core.Task) error { return net.ServeConfig{}.ServeListener(t, tcp, greet) },
			func(t *core.Task) error { return net.ServeConfig{}.ServeListener(t, unix, greet) },
			func(t *core.Task) error {
				listening <- struct{}{}
				if beforeReady != nil {
					if err := beforeReady(t); err != nil {
						return err
					}
				}
				ready()
				return nil
			},
		).Await(t)
		return err
	}
	go func() {
		defer close(g.ended)
		g.err = handover.Run(ctx, s.path, core.Config{Backend: s.backend, Cores: cores, Placement: core.Unpinned()}, main)
	}()
	s.t.Cleanup(func() {
		stop()
		<-g.ended
	})
	for range cores {
		select {
		case <-listening:
		case <-g.ended:
			return g
		}
	}
	return g
}

func (s *service) ask(network string) (string, error) {
	conn, err := stdnet.Dial(network, s.address(network))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	if network != "udp" {
		name, err := io.ReadAll(conn)
		return string(name), err
	}
	if _, err := conn.Write([]byte("?")); err != nil {
		return "", err
	}
	name := make([]byte, 16)
	n, err := conn.Read(name)
	return string(name[:n]), err
}

// requireServedBy asks often enough to reach every socket of each address.
func (s *service) requireServedBy(want string) {
	s.t.Helper()
	for _, network := range []string{"tcp", "unix", "udp"} {
		for range 24 {
			name, err := s.ask(network)
			require.NoError(s.t, err, network)
			require.Equal(s.t, want, name, network)
		}
	}
}

func TestNoClientIsLostWhileCoreCountsChange(t *testing.T) {
	for _, counts := range [][]int{{2, 4, 1, 3, 5}, {1, 3, 2}} {
		t.Run(fmt.Sprint(counts), func(t *testing.T) {
			eachService(t, func(t *testing.T, s *service) {
				old := s.start("0", counts[0], nil)
				ctx, stopClients := context.WithCancel(t.Context())
				var clients sync.WaitGroup
				defer clients.Wait()
				defer stopClients()
				for _, network := range []string{"tcp", "unix", "udp"} {
					clients.Go(func() {
						for ; ctx.Err() == nil; time.Sleep(200 * time.Microsecond) {
							name, err := s.ask(network)
							if !assert.NoError(t, err, network) || !assert.NotEmpty(t, name, network) {
								return
							}
						}
					})
				}
				for i, cores := range counts[1:] {
					next := s.start(fmt.Sprint(i+1), cores, nil)
					require.NoError(t, old.wait(t))
					s.requireServedBy(fmt.Sprint(i + 1))
					old = next
				}
				stopClients()
				clients.Wait()
				old.stop()
				require.NoError(t, old.wait(t))
				require.NoFileExists(t, s.path)
				require.NoFileExists(t, s.address("unix"))
			})
		})
	}
}

func TestSuccessorGetsNoClientBeforeItIsReady(t *testing.T) {
	eachService(t, func(t *testing.T, s *service) {
		s.start("old", 2, nil)
		s.requireServedBy("old")
		broken := errors.New("broken")
		failure, fail := context.WithCancel(t.Context())
		defer fail()
		next := s.start("new", 4, func(t *core.Task) error {
			for failure.Err() == nil {
				_, _ = core.Sleep(time.Millisecond).Await(t)
			}
			return broken
		})
		s.requireServedBy("old")
		fail()
		require.ErrorIs(t, next.wait(t), broken)
		s.requireServedBy("old")
	})
}

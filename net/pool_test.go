package net_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/testcert"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
)

// A pooled is a Pool together with the far ends of the connections that it dialled.
type pooled struct {
	*net.Pool
	ln    *net.Listener
	peers []*net.Conn
}

func newPooled(t testing.TB, task *core.Task, config net.PoolConfig) *pooled {
	p := &pooled{ln: listenLoopback(t, task, "tcp")}
	config.Dial = func(task *core.Task) (*net.Conn, error) {
		client, server := connectThrough(t, task, p.ln)
		p.peers = append(p.peers, server)
		return client, nil
	}
	p.Pool = net.NewPool(config)
	return p
}

func (p *pooled) close() {
	p.Close()
	_ = p.ln.Close()
	closeStreams(p.peers...)
}

func requireEnds(t testing.TB, task *core.Task, peer *net.Conn) {
	t.Helper()
	require.Error(t, failureOf(t, task, peer.Peek(1)))
}

func TestPoolLendsTheNewestFirstAndDropsTheOldest(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		p := newPooled(t, task, net.PoolConfig{MaxIdle: 2})
		defer p.close()
		var conns []*net.Conn
		for range 3 {
			get := p.Get()
			conns = append(conns, mustAwait(t, task, get))
			require.False(t, get.Reused())
		}
		for _, c := range conns {
			p.Put(c)
		}
		require.Equal(t, io.EOF, failureOf(t, task, p.peers[0].Peek(1)))
		for _, want := range []*net.Conn{conns[2], conns[1]} {
			get := p.Get()
			require.Same(t, want, mustAwait(t, task, get))
			require.True(t, get.Reused())
			defer p.Put(want)
		}
	})
}

func TestPoolClosesAnIdleConnectionThatThePeerDisturbs(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for name, disturb := range map[string]func(*net.Conn){
			"close": func(c *net.Conn) { _ = c.Close() },
			"reset": func(c *net.Conn) { _ = c.Reset() },
			"write": func(c *net.Conn) { mustAwait(t, task, c.Write([]byte("408"))) },
		} {
			p := newPooled(t, task, net.PoolConfig{MaxOpen: 1})
			first := mustAwait(t, task, p.Get())
			p.Put(first)
			disturb(p.peers[0])
			awaitCondition(t, task, "a "+name+" is noticed", func() bool { return first.SetDeadline(time.Time{}) != nil })
			second := mustAwait(t, task, p.Get())
			require.NotSame(t, first, second)
			p.Put(second)
			p.close()
		}
	})
}

func TestPoolRefusesAConnectionWithBytesLeftOver(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		p := newPooled(t, task, net.PoolConfig{MaxOpen: 1})
		defer p.close()
		c := mustAwait(t, task, p.Get())
		mustAwait(t, task, p.peers[0].Write([]byte("one\ntwo\n")))
		mustAwait(t, task, c.ReadUntil('\n', 10))
		p.Put(c)
		requireEnds(t, task, p.peers[0])

		c = mustAwait(t, task, p.Get())
		mustAwait(t, task, net.NewWriter(c, 10).Write([]byte("unsent")))
		p.Put(c)
		requireEnds(t, task, p.peers[1])

		c = mustAwait(t, task, p.Get())
		mustAwait(t, task, c.CloseWrite())
		p.Put(c)
		require.ErrorIs(t, c.Close(), net.ErrClosed)
	})
}

func TestPoolGivesTheNextUserACleanConnection(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		p := newPooled(t, task, net.PoolConfig{})
		defer p.close()
		for range 2 {
			c := mustAwait(t, task, p.Get())
			w := net.NewWriter(c, 10)
			mustAwait(t, task, w.Write([]byte("x")))
			mustAwait(t, task, w.Flush())
			require.NoError(t, c.SetDeadline(time.Now()))
			p.Put(c)
			require.ErrorContains(t, failureOf(t, task, w.Write([]byte("y"))), "put back")
			require.Error(t, failureOf(t, task, c.Write([]byte("y"))))
			require.Panics(t, func() { p.Put(c) })
		}
		require.Len(t, p.peers, 1)
		require.Equal(t, "xx", string(mustAwait(t, task, p.peers[0].Peek(2))))
		require.Panics(t, func() { p.Put(p.peers[0]) })
	})
}

func TestPoolExpiresIdleConnections(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		const timeout = 20 * time.Millisecond
		p := newPooled(t, task, net.PoolConfig{IdleTimeout: timeout})
		defer p.close()
		start := time.Now()
		a, b, lent := mustAwait(t, task, p.Get()), mustAwait(t, task, p.Get()), mustAwait(t, task, p.Get())
		p.Put(a)
		mustAwait(t, task, core.Sleep(timeout/2))
		p.Put(b)
		requireEnds(t, task, p.peers[0])
		requireEnds(t, task, p.peers[1])
		require.Greater(t, time.Since(start), timeout)
		require.NoError(t, lent.Close())
	})
}

func TestPoolAtItsLimitServesInOrderWhateverIsCancelled(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		p := newPooled(t, task, net.PoolConfig{MaxOpen: 1, MaxIdle: -1})
		defer p.close()
		held := mustAwait(t, task, p.Get())
		var order []int
		var users []*core.JoinHandle[struct{}]
		for i := range 5 {
			users = append(users, task.Go(func(task *core.Task) error {
				c, err := p.Get().Await(task)
				if err != nil {
					return err
				}
				order = append(order, i)
				if i == 3 {
					return c.Close()
				}
				p.Put(c)
				return nil
			}))
			letCoreTurn(t, task)
		}
		p.Put(held)
		users[0].Abort() // which had been woken to take it
		users[2].Abort()
		mustAwait(t, task, users[4].Join())
		require.Equal(t, []int{1, 3, 4}, order)
		require.Len(t, p.peers, 2)
	})
}

func TestPoolFreesThePlaceOfADialThatFails(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		refused := errors.New("refused")
		var dial func(*core.Task) error
		p := net.NewPool(net.PoolConfig{MaxOpen: 1, Dial: func(task *core.Task) (*net.Conn, error) { return nil, dial(task) }})
		defer p.Close()
		dial = func(task *core.Task) error {
			_, err := core.Sleep(time.Hour).Await(task)
			return err
		}
		_, err := core.Timeout(time.Millisecond, p.Get()).Await(task)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		dial = func(*core.Task) error { panic("in Dial") }
		require.ErrorContains(t, failureOf(t, task, core.Spawn(task, p.Get()).Join()), "in Dial")
		dial = func(*core.Task) error { return nil }
		require.ErrorContains(t, failureOf(t, task, p.Get()), "must return")
		dial = func(*core.Task) error { return refused }
		require.ErrorIs(t, failureOf(t, task, p.Get()), refused)
	})
}

func TestClosingAPoolEndsItsWaitersAndConnections(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		p := newPooled(t, task, net.PoolConfig{MaxOpen: 1})
		defer p.close()
		lent := mustAwait(t, task, p.Get())
		first, second := core.Spawn(task, p.Get()), core.Spawn(task, p.Get())
		letCoreTurn(t, task)
		mustAwait(t, task, core.SpawnBlocking(task, func(context.Context) (int, error) { p.Close(); return 0, nil }).Join())
		require.ErrorIs(t, failureOf(t, task, first.Join()), net.ErrClosed)
		require.ErrorIs(t, failureOf(t, task, second.Join()), net.ErrClosed)
		mustAwait(t, task, lent.Write([]byte("x")))
		p.Put(lent)
		require.Equal(t, io.ErrUnexpectedEOF, failureOf(t, task, p.peers[0].Peek(2)))
	})
}

// sharedPool returns a Pool of connections to an echo server on task's core.
func sharedPool(t testing.TB, task *core.Task) (p *net.Pool, stop func()) {
	ln := listenLoopback(t, task, "tcp")
	task.Go(func(task *core.Task) error {
		for {
			c, err := ln.Accept().Await(task)
			if err != nil {
				return err
			}
			task.Go(echoStream(c))
		}
	})
	p = net.NewPool(net.PoolConfig{Dial: func(task *core.Task) (*net.Conn, error) {
		return net.Dial("tcp", ln.Addr().String()).Await(task)
	}})
	return p, func() { p.Close(); _ = ln.Close() }
}

func pingThrough(task *core.Task, p *net.Pool) (reused bool, err error) {
	get := p.Get()
	c, err := get.Await(task)
	if err != nil {
		return false, err
	}
	defer p.Put(c)
	if _, err = c.Write(poolPing).Await(task); err == nil {
		_, err = c.ReadUntil('\n', 10).Await(task)
	}
	return get.Reused(), err
}

var poolPing = []byte("ping\n")

func TestPoolTakesFromAnotherCoreBeforeItDials(t *testing.T) {
	contract.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		p, stop := sharedPool(t, task)
		defer stop()
		cores := task.Core().Runtime().Cores()
		// On a busy machine the other core may answer too late, so try afresh.
		awaitCondition(t, task, "a connection changes cores", func() bool {
			_, err := pingThrough(task, p)
			require.NoError(t, err)
			return mustAwait(t, task, core.Spawn(cores[1], core.Async(func(task *core.Task) (bool, error) {
				get := p.Get()
				c := mustAwait(t, task, get)
				pingStream(t, task, c)
				return get.Reused(), c.Close()
			})).Join())
		})
	})
}

func TestPoolDoesNotWaitForAStalledCore(t *testing.T) {
	coretest.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		p, stop := sharedPool(t, task)
		defer stop()
		stalled, release := make(chan struct{}), make(chan struct{})
		other := core.Spawn(task.Core().Runtime().Cores()[1], core.Async(func(task *core.Task) (bool, error) {
			_, _ = pingThrough(task, p)
			close(stalled)
			<-release //percore:ok to stall the core
			letCoreTurn(t, task)
			return pingThrough(task, p)
		}))
		mustAwait(t, task, core.SpawnBlocking(task, func(context.Context) (int, error) { <-stalled; return 0, nil }).Join())
		get := p.Get()
		c, err := core.Timeout(streamPatience, get).Await(task)
		close(release)
		require.NoError(t, err)
		require.NoError(t, c.Close())
		require.False(t, get.Reused())
		require.True(t, mustAwait(t, task, other.Join()), "the stalled core keeps its connection")
	})
}

func TestPoolHitCostsNoAllocationAndNoSystemCall(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		p, stop := sharedPool(t, task)
		defer stop()
		require.Zero(t, testing.AllocsPerRun(200, func() {
			if _, err := pingThrough(task, p); err != nil {
				t.Error(err)
			}
		}))
		c := mustAwait(t, task, p.Get())
		pingStream(t, task, c)
		before := reactorOf(task).Entries
		p.Put(c)
		c, err := p.Get().Await(task)
		require.NoError(t, err)
		p.Put(c)
		require.Equal(t, before, reactorOf(task).Entries)
	})
}

func TestPoolKeepsATLSConnectionThatGetsSessionTickets(t *testing.T) {
	cert := testcert.New()
	config := cert.Client.Clone()
	config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	contract.Run(t, func(t *testing.T, task *core.Task) {
		config.ClientSessionCache.Put(config.ServerName, nil)
		var server *core.JoinHandle[*tls.Conn]
		p := net.NewPool(net.PoolConfig{Dial: func(task *core.Task) (*net.Conn, error) {
			c, raw := withPeer(t, task)
			peer := tls.Server(raw, cert.Server)
			server = core.SpawnBlocking(task.Core(), func(context.Context) (*tls.Conn, error) { return peer, peer.Handshake() })
			_, err := tlsconn.Client(c, config).Await(task)
			return c, err
		}})
		defer p.Close()
		c := mustAwait(t, task, p.Get())
		p.Put(c)
		peer := mustAwait(t, task, server.Join())
		defer peer.Close()
		awaitCondition(t, task, "the ticket has come", func() bool {
			_, ok := config.ClientSessionCache.Get(config.ServerName)
			return ok
		})
		require.Same(t, c, mustAwait(t, task, p.Get()))
		p.Put(c)
		require.NoError(t, peer.CloseWrite())
		awaitCondition(t, task, "close_notify is noticed", func() bool { return c.SetDeadline(time.Time{}) != nil })
	})
}

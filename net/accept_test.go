package net_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	stdnet "net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

// An acceptLog keeps a runtime's log.
type acceptLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *acceptLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

// take returns the lines since the last call.
func (l *acceptLog) take() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.text.Reset()
	return l.text.String()
}

func (l *acceptLog) config() core.Config {
	return core.Config{Logger: slog.New(slog.NewTextHandler(l, nil))}
}

// leaveDescriptors lowers the process's limit until only spare more can be opened.
func leaveDescriptors(t *testing.T, spare int) (restore func()) {
	var old unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &old))
	limit := 0
	for ; spare >= 0; limit++ {
		if _, err := unix.FcntlInt(uintptr(limit), unix.F_GETFD, 0); err != nil {
			spare--
		}
	}
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(limit - 1), Max: old.Max}))
	return func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &old)) }
}

// queueClients connects n clients of the standard library to addr.
//
//percore:ok the kernel answers these dials, not the core
func queueClients(t *testing.T, addr net.Addr, n int) []stdnet.Conn {
	clients := make([]stdnet.Conn, n)
	for i := range clients {
		c, err := stdnet.DialTimeout(addr.Network(), addr.String(), streamPatience)
		require.NoError(t, err)
		t.Cleanup(func() { _ = c.Close() })
		require.NoError(t, c.SetDeadline(time.Now().Add(streamPatience)))
		clients[i] = c
	}
	return clients
}

// duplicateOf returns a listener of the standard library on the socket of ln.
func duplicateOf(t *testing.T, ln *net.Listener) *stdnet.TCPListener {
	raw, err := ln.SyscallConn()
	require.NoError(t, err)
	var sys int
	require.NoError(t, raw.Control(func(fd uintptr) { sys, err = unix.Dup(int(fd)) }))
	require.NoError(t, err)
	file := os.NewFile(uintptr(sys), "listener")
	defer file.Close()
	other, err := stdnet.FileListener(file)
	require.NoError(t, err)
	t.Cleanup(func() { _ = other.Close() })
	require.NoError(t, other.(*stdnet.TCPListener).SetDeadline(time.Now().Add(streamPatience)))
	return other.(*stdnet.TCPListener)
}

func TestAPlainAcceptLoopServesMoreClientsThanItHasDescriptors(t *testing.T) {
	var log acceptLog
	coretest.RunConfig(t, log.config(), func(t *testing.T, task *core.Task) {
		count := 1000
		if text, _ := os.ReadFile("/proc/sys/net/core/somaxconn"); testing.Short() || len(text) < len("1000\n") {
			count = 120
		}
		ln := listenLoopback(t, task, "tcp")
		defer ln.Close()
		clients := queueClients(t, ln.Addr(), count)
		defer leaveDescriptors(t, 100)()
		task.Go(func(task *core.Task) error {
			for {
				conn, err := ln.Accept().Await(task)
				if err != nil {
					return err
				}
				task.Go(echoStream(conn))
			}
		})
		awaitCondition(t, task, "descriptors run out", func() bool { return ln.AcceptErrors() > 2 })
		for i, c := range clients {
			_, err := fmt.Fprint(c, i) //percore:ok the peer is the standard library's, and needs no core
			require.NoError(t, err)
			require.NoError(t, c.(*stdnet.TCPConn).CloseWrite())
		}
		answers := mustAwait(t, task, core.SpawnBlocking(task, func(context.Context) (answers []string, _ error) {
			for _, c := range clients {
				answer, err := io.ReadAll(c)
				if err != nil {
					return nil, err
				}
				answers = append(answers, string(answer))
			}
			return answers, nil
		}).Join())
		for i, answer := range answers {
			require.Equal(t, fmt.Sprint(i), answer)
		}
		assert.Less(t, strings.Count(log.take(), "too many open files"), 4)
	})
}

func TestAnAcceptThatRidesOutAShortageEndsWhenAsked(t *testing.T) {
	var log acceptLog
	coretest.RunConfig(t, log.config(), func(t *testing.T, task *core.Task) {
		ln, idle := listenLoopback(t, task, "tcp"), listenLoopback(t, task, "tcp")
		defer idle.Close()
		queueClients(t, ln.Addr(), 1)
		defer leaveDescriptors(t, 0)()

		require.ErrorIs(t, failureOf(t, task, core.Timeout(time.Millisecond, idle.Accept())), context.DeadlineExceeded)
		assert.Zero(t, idle.AcceptErrors(), "no client is waiting")

		cx := future.ContextOf(task)
		accept := ln.Accept()
		awaitCondition(t, task, "accepting fails", func() bool { return accept.Poll(cx).Ready || ln.AcceptErrors() > 2 })
		accept.Cancel()
		assert.Equal(t, context.Canceled, accept.Poll(cx).Err)

		accept = ln.Accept()
		require.False(t, accept.Poll(cx).Ready)
		require.NoError(t, ln.Close())
		assert.ErrorIs(t, accept.Poll(cx).Err, net.ErrClosed)
		assert.Equal(t, 1, strings.Count(log.take(), "too many open files"))
	})
}

func TestAcceptFailsOnASocketThatHasStoppedListening(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		defer ln.Close()
		raw, err := ln.SyscallConn()
		require.NoError(t, err)
		require.NoError(t, raw.Control(func(fd uintptr) { assert.NoError(t, unix.Shutdown(int(fd), unix.SHUT_RD)) }))
		assert.ErrorIs(t, failureOf(t, task, ln.Accept()), syscall.EINVAL)
	})
}

func TestClientsThatWereNotAskedForAreLeftToAnotherHolder(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		ln := listenLoopback(t, task, "tcp")
		other := duplicateOf(t, ln)
		takeAll := func() {
			queueClients(t, ln.Addr(), 5)
			letCoreTurn(t, task)
			for range 5 {
				conn, err := other.Accept()
				require.NoError(t, err)
				require.NoError(t, conn.Close())
			}
		}
		closeStreams(connectThrough(t, task, ln))
		takeAll() //percore:ok the peer is the standard library's, and needs no core
		require.Error(t, failureOf(t, task, core.Timeout(time.Millisecond, ln.Accept())))
		takeAll() //percore:ok the peer is the standard library's, and needs no core
		require.Error(t, failureOf(t, task, core.Timeout(time.Millisecond, ln.Accept())))
		require.NoError(t, ln.Close())
		takeAll() //percore:ok the peer is the standard library's, and needs no core
	})
}

func TestACoreThatStopsAcceptingStrandsNoClient(t *testing.T) {
	coretest.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		busy := listenLoopback(t, task, "unix")
		defer busy.Close()
		queueClients(t, busy.Addr(), 41)
		lazy := mustAwait(t, task, core.Spawn(task.Core().Runtime().Cores()[1], core.Async(func(task *core.Task) (*net.Listener, error) {
			ln, err := net.Listen(task, "unix", busy.Addr().String())
			require.NoError(t, err)
			return ln, mustAwait(t, task, ln.Accept()).Close()
		})).Join())
		defer lazy.Close()
		for range 40 {
			defer mustAwait(t, task, busy.Accept()).Close()
		}
	})
}

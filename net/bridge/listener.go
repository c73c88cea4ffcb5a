package bridge

import (
	"context"
	"errors"
	"log/slog"
	stdnet "net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/net"
)

const (
	// While descriptors or memory are short, Accept tries this often, and logs that often.
	acceptPause  = 10 * time.Millisecond
	acceptLogGap = 10 * time.Second
)

// A listener has two descriptors of one socket. The core's is never accepted
// from: it is there to free the address, and remove a Unix socket's file.
type listener struct {
	socket stdnet.Listener
	owner  *net.Listener
	core   *core.Core
	keeper *keeper
	log    *slog.Logger

	stopped, closed atomic.Bool
	loggedAt        atomic.Pointer[time.Time]
}

// Listen is like [net.Listen], for goroutines. The listener's connections are of
// type [*Conn], and its Close returns once the address is free.
func Listen(rt *core.Runtime, network, address string) (stdnet.Listener, error) {
	return run(context.Background(), rt, net.OpError{Op: "listen", Net: network}, func(t *core.Task) (stdnet.Listener, error) {
		owner, err := net.ListenConfig{Spread: net.ThisCore}.Listen(t, network, address)
		if err != nil {
			return nil, err
		}
		l := &listener{owner: owner, core: t.Core(), log: reactor.From(future.ContextOf(t)).Log}
		l.socket, err = share(owner)
		if err != nil {
			_ = owner.Close() // nobody else has it
			return nil, l.opError("listen", err)
		}
		l.keeper = join(rt, l)
		if l.keeper.calls.Load()&draining != 0 {
			l.drain()
		}
		return l, nil
	})
}

// share gives Go's poller a duplicate of ln's descriptor.
func share(ln *net.Listener) (stdnet.Listener, error) {
	raw, err := ln.SyscallConn()
	if err != nil {
		return nil, err
	}
	var sys int
	if failed := raw.Control(func(fd uintptr) { sys, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }); failed != nil {
		return nil, failed
	}
	if err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	file := os.NewFile(uintptr(sys), "listener")
	defer file.Close()
	return stdnet.FileListener(file)
}

func (l *listener) Accept() (stdnet.Conn, error) {
	for {
		socket, err := l.socket.Accept()
		switch {
		case err == nil:
			return newConn(l.keeper.runtime, socket), nil
		case l.stopped.Load() && !l.closed.Load():
			return nil, l.opError("accept", stoppedError{})
		case !isShortage(err):
			return nil, err
		}
		if last := l.loggedAt.Load(); last == nil || time.Since(*last) > acceptLogGap {
			l.loggedAt.Store(new(time.Now()))
			l.log.Warn("percore: cannot accept; clients are waiting", "address", l.Addr().String(), "error", err)
		}
		time.Sleep(acceptPause)
	}
}

func isShortage(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == unix.EMFILE || errno == unix.ENFILE || errno == unix.ENOBUFS || errno == unix.ENOMEM
}

func (l *listener) Addr() net.Addr { return l.owner.Addr() }

func (l *listener) drain() {
	l.stopped.Store(true)
	_, _ = l.socket.Close(), l.owner.Close() // they may be closed already
}

func (l *listener) stop() { l.drain() }

func (l *listener) Close() error {
	if l.closed.Swap(true) {
		return l.opError("close", net.ErrClosed)
	}
	l.keeper.leave(l)
	_ = l.socket.Close() // the runtime may have
	_, _ = run(context.Background(), l.core, net.OpError{}, func(*core.Task) (struct{}, error) {
		return struct{}{}, l.owner.Close() // a core that has stopped has closed it
	})
	return nil
}

func (l *listener) opError(what string, err error) error {
	return &net.OpError{Op: what, Net: l.Addr().Network(), Addr: l.Addr(), Err: err}
}

package net

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"reflect"
	"runtime"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
)

// A Handler serves one connection for [Serve], which closes it afterwards: the
// handler should not.
//
// If it returns nil, or the [io.EOF] of that connection, the stream ends cleanly
// once the client has all that was written, including what the connection's
// [Writer] still holds, and even if input was left unread. If it panics or returns
// another error, such as the io.EOF of an upstream, the connection is reset, so
// that a stream that was cut never looks complete. The failure is then treated like
// that of any task that nobody joins.
type Handler func(t *core.Task, conn *Conn) error

// A ServeConfig holds options for serving. The zero ServeConfig is the one of [Serve].
type ServeConfig struct {
	// ListenConfig says how Serve listens.
	ListenConfig ListenConfig
	// MaxConns limits the connections that are served at once on each core.
	// Further clients wait in the kernel's backlog, as they do when the process has
	// no descriptor left. The default is no limit.
	MaxConns int
	// CloseTimeout is how long a client may go without taking any of the bytes
	// that its handler left behind, before it is given up. The default is 30 seconds.
	CloseTimeout time.Duration
}

// Serve listens as [Listen] does, and runs handler as a task for each connection.
// Call it on every core.
//
// When the runtime begins to drain, Serve takes the clients that have already
// connected, stops listening, and returns nil once the last handler has ended. A
// handler learns of the drain from [core.Draining]. If t is cancelled, Serve
// aborts the handlers, waits for them and returns [context.Canceled].
func Serve(t *core.Task, network, address string, handler Handler) error {
	return ServeConfig{}.Serve(t, network, address, handler)
}

// Serve is like the function [Serve], with sc's options.
func (sc ServeConfig) Serve(t *core.Task, network, address string, handler Handler) error {
	ln, err := sc.ListenConfig.Listen(t, network, address)
	if err != nil {
		return err
	}
	return sc.ServeListener(t, ln, handler)
}

// ServeListener is like [ServeConfig.Serve], on a listener of t's core, which it
// closes. If somebody else closes ln, it lets the handlers finish and returns nil.
func (sc ServeConfig) ServeListener(t *core.Task, ln *Listener, handler Handler) error {
	defer ln.Close()
	switch {
	case handler == nil:
		return errors.New("percore: Serve needs a handler")
	case sc.MaxConns < 0 || sc.CloseTimeout < 0:
		return fmt.Errorf("percore: invalid ServeConfig: MaxConns %d, CloseTimeout %v", sc.MaxConns, sc.CloseTimeout)
	}
	s := &server{
		listener: ln, handler: handler,
		name:     path.Base(runtime.FuncForPC(reflect.ValueOf(handler).Pointer()).Name()),
		limit:    cmp.Or(sc.MaxConns, math.MaxInt),
		patience: cmp.Or(sc.CloseTimeout, 30*time.Second),
	}
	draining, accepting := future.Case(core.Draining()), future.Case(core.Async(s.accept))
	_, _ = future.Select(draining, accepting).Await(t) // each case has its own outcome

	var last []*Conn
	if draining.Err == nil {
		last = ln.lastClients(t, s.limit-len(s.running))
	}
	_ = ln.Close() // it may be closed already
	var failure error
	if !errors.Is(accepting.Err, context.Canceled) && !errors.Is(accepting.Err, ErrClosed) {
		failure = accepting.Err
		ln.home.Log.Error("percore: cannot accept any more clients", "error", failure)
	}
	return cmp.Or(failure, s.finish(t, last))
}

// A server is the state of one call of ServeListener.
type server struct {
	listener *Listener
	handler  Handler
	name     string // of the handler's tasks
	limit    int
	patience time.Duration

	running []*session // session.index points here
	waiter  future.Waker
}

// A session is a handler's task.
type session struct {
	task  *core.JoinHandle[struct{}]
	index int
}

// accept starts handlers until it fails.
func (s *server) accept(t *core.Task) (struct{}, error) {
	for {
		if err := s.awaitFewer(t, s.limit); err != nil {
			return struct{}{}, err
		}
		conn, err := s.listener.Accept().Await(t)
		if err != nil {
			return struct{}{}, err
		}
		s.start(t, conn)
	}
}

// finish serves the last connections, and waits for every handler.
func (s *server) finish(t *core.Task, last []*Conn) error {
	for _, conn := range last {
		if s.awaitFewer(t, s.limit) == nil {
			s.start(t, conn)
		} else {
			_ = conn.Reset() // nobody else has it
		}
	}
	err := s.awaitFewer(t, 1)
	if err != nil {
		for _, running := range s.running {
			running.task.Abort()
		}
		_, _ = core.Shield(math.MaxInt64, s.fewer(1)).Await(t) // which cannot fail
	}
	return err
}

func (s *server) start(t *core.Task, conn *Conn) {
	this := &session{index: len(s.running)}
	s.running = append(s.running, this)
	this.task = t.Go(func(t *core.Task) error {
		defer s.end(this, conn)
		switch err := s.handler(t, conn); {
		case err == nil:
		case !errors.Is(err, io.EOF):
			return err
		case !conn.closing.Load() && !conn.inputEnded():
			return fmt.Errorf("the handler returned %q, but its client's stream had not ended", err.Error())
		}
		conn.closeGently(t, s.patience)
		return nil
	})
	this.task.SetName(s.name)
}

// end resets conn unless that has been closed, moved or handed off.
func (s *server) end(this *session, conn *Conn) {
	if !conn.closing.Load() {
		_ = conn.Reset() // a Close may have come in between
	}
	last := len(s.running) - 1
	s.running[this.index] = s.running[last]
	s.running[this.index].index = this.index
	s.running[last] = nil
	s.running = s.running[:last]
	if s.waiter != nil {
		s.waiter.Wake()
	}
}

// awaitFewer waits until fewer than n handlers are running.
func (s *server) awaitFewer(t *core.Task, n int) error {
	_, err := s.fewer(n).Await(t)
	return err
}

func (s *server) fewer(n int) future.Awaitable[struct{}] {
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[struct{}] {
		s.waiter = nil
		switch {
		case cancelled:
			return future.Fail[struct{}](context.Canceled)
		case len(s.running) < n:
			return future.Done(struct{}{}, nil)
		}
		s.waiter = cx.WakerFor("a connection to end")
		return future.Pending[struct{}]()
	})
}

// Drain returns a future that closes l, and yields the clients that Close would
// have reset because they had connected and were not yet accepted. No Accept may
// be pending. Cancelling it yields those that it had taken.
func (l *Listener) Drain() future.Awaitable[[]*Conn] {
	return core.Async(func(t *core.Task) ([]*Conn, error) {
		defer l.Close()
		return l.lastClients(t, maxLastClients), nil
	})
}

// maxLastClients bounds what lastClients takes from a backlog that keeps filling.
const maxLastClients = 4096

// lastClients returns the clients that closing l would reset: those that other
// cores have accepted for it, and as many of the kernel's backlog as make up room.
// The backlog of a socket that was adopted is left to its other holders.
func (l *Listener) lastClients(t *core.Task, room int) (conns []*Conn) {
	l.accepting.Store(false)
	for l.ahead.Load() > 0 && !l.closed {
		if len(l.handed) > 0 {
			conns = append(conns, l.newConn(l.takeHanded()))
		} else if _, err := future.Yield().Await(t); err != nil {
			return conns
		}
	}
	if l.closed || l.member.group.adopted {
		return conns
	}
	l.fd.Notify(poll.In) // look at the socket, whatever the driver last said
	for len(conns) < min(room, maxLastClients) {
		next, err := l.nextClient()
		if err != nil {
			break
		}
		l.load.Add(1)
		conns = append(conns, l.newConn(next))
	}
	return conns
}

package bridge

import (
	"context"
	"errors"
	"io"
	stdnet "net"
	"sync"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

// A listener has a socket on every core, and for each a goroutine that accepts
// one connection ahead.
type listener struct {
	cores    []*core.Core
	sockets  []*net.Listener // by core
	accepted chan accepted
	feeders  sync.WaitGroup
	// open ends with the reason for which Accept fails from then on.
	open      context.Context
	end       context.CancelCauseFunc
	closeOnce sync.Once
}

type accepted struct {
	conn stdnet.Conn
	err  error
}

// binding keeps two calls that ask for port 0 from joining each other's sockets.
var binding sync.Mutex

// Listen is like [net.Listen] on every core of rt. The listener's connections are
// of type [*Conn], and its Close returns once the address is free.
func Listen(rt *core.Runtime, network, address string) (stdnet.Listener, error) {
	binding.Lock()
	defer binding.Unlock()
	l := &listener{cores: rt.Cores(), accepted: make(chan accepted)}
	l.open, l.end = context.WithCancelCause(context.Background())
	for _, c := range l.cores {
		listen := core.Async(func(t *core.Task) (*net.Listener, error) { return net.Listen(t, network, address) })
		socket, err := run(context.Background(), c, net.OpError{Op: "listen", Net: network}, listen)
		if err != nil {
			l.release()
			return nil, err
		}
		l.sockets = append(l.sockets, socket)
	}
	for i, socket := range l.sockets {
		l.feeders.Go(func() { l.feed(l.cores[i], socket) })
	}
	return l, nil
}

func (l *listener) feed(c *core.Core, socket *net.Listener) {
	next := future.Repeat(socket.Accept).Until(core.Draining)
	for l.open.Err() == nil {
		conn, err := run(context.Background(), c, net.OpError{}, next())
		result := accepted{err: err}
		switch {
		case err == nil:
			result.conn = &Conn{conn: conn, core: c}
		case err == io.EOF || errors.Is(err, net.ErrClosed):
			l.end(stoppedError{}) // unless Close has given its reason
			return
		}
		select {
		case l.accepted <- result:
		case <-l.open.Done():
			if err == nil {
				_ = conn.Reset() // as the kernel does to those in its own queue
			}
		}
	}
}

func (l *listener) Accept() (stdnet.Conn, error) {
	select {
	case result := <-l.accepted:
		return result.conn, result.err
	case <-l.open.Done():
		return nil, l.opError("accept", context.Cause(l.open))
	}
}

func (l *listener) Addr() net.Addr { return l.sockets[0].Addr() }

func (l *listener) Close() error {
	err := l.opError("close", net.ErrClosed)
	l.closeOnce.Do(func() {
		l.release()
		err = nil
	})
	return err
}

func (l *listener) release() {
	l.end(net.ErrClosed)
	for i, socket := range l.sockets {
		_, _ = run(context.Background(), l.cores[i], net.OpError{}, call(socket.Close)) // a core that has stopped has closed it
	}
	l.feeders.Wait()
}

func (l *listener) opError(what string, err error) error {
	return &net.OpError{Op: what, Net: l.Addr().Network(), Addr: l.Addr(), Err: err}
}

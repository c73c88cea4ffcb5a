package soak

import (
	"context"
	cryptorand "crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"github.com/percore/percore/bench/internal/payload"
)

// A door is one of the proxy's listeners.
type door struct {
	address string
	tls     *tls.Config // nil unless it terminates TLS
}

// A link is both ends of a connection through the proxy. Scenarios treat the
// ends alike, so it is left to chance which is the client.
type link struct {
	a, b  *end
	dice  *rand.Rand
	close func()
}

// A stream is a TCP or TLS connection.
type stream interface {
	net.Conn
	CloseWrite() error
}

// An end is a client's or an upstream's socket. One goroutine may send while another receives.
type end struct {
	name   string
	stream stream
	socket *net.TCPConn
	// sent and received are offsets into the payload. Each direction of each link
	// starts somewhere else, so that bytes which stray between them are seen.
	sent, received int
	checked        *atomic.Int64
}

// connect opens a link. Cancelling ctx closes it.
func (r *run) connect(ctx context.Context, d door, dice *rand.Rand) (_ *link, err error) {
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", d.address)
	if err != nil {
		return nil, err
	}
	ctx, hangUp := context.WithCancel(ctx)
	defer func() {
		if err != nil {
			hangUp()
		}
	}()
	newEnd := func(name string, conn net.Conn, sent, received int) *end {
		context.AfterFunc(ctx, func() { conn.Close() })
		socket := conn.(*net.TCPConn)
		e := &end{name, socket, socket, sent, received, &r.bytes}
		e.renew()
		return e
	}
	up, down := dice.IntN(payload.MaxSpan), dice.IntN(payload.MaxSpan)
	client := newEnd("client", conn, up, down)
	if d.tls != nil {
		client.stream = tls.Client(conn, d.tls)
	}

	var t ticket
	_, _ = cryptorand.Read(t[:]) // it never fails
	arrival := r.upstreams.expect(t)
	if _, err := client.stream.Write(t[:]); err != nil {
		return nil, err
	}
	select {
	case conn = <-arrival:
	case <-time.After(patience):
		return nil, errors.New("the client's first bytes reached no upstream")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	r.connections.Add(1)
	l := &link{client, newEnd("upstream", conn, down, up), dice, hangUp}
	if dice.IntN(2) == 0 {
		l.a, l.b = l.b, l.a
	}
	return l, nil
}

// renew gives both ends fresh patience, and returns l.
func (l *link) renew() *link {
	l.a.renew()
	l.b.renew()
	return l
}

func (e *end) renew() {
	_ = e.socket.SetDeadline(time.Now().Add(patience)) // it fails only once closed
}

func (e *end) send(n int) error {
	for n > 0 {
		written, err := e.stream.Write(payload.At(int64(e.sent), min(n, payload.MaxSpan)))
		if err != nil {
			return fmt.Errorf("%s: %w", e.name, err)
		}
		e.sent += written
		n -= written
	}
	return nil
}

// receive reads and checks exactly n bytes.
func (e *end) receive(n int) error {
	buf := make([]byte, min(n, 64<<10))
	for n > 0 {
		read, err := e.stream.Read(buf[:min(n, len(buf))])
		if !payload.Matches(int64(e.received), buf[:read]) {
			return fmt.Errorf("the stream is wrong within %d bytes from %d", read, e.received)
		}
		e.received += read
		e.checked.Add(int64(read))
		n -= read
		if n > 0 && err != nil {
			return fmt.Errorf("%s: %d bytes are missing: %w", e.name, n, err)
		}
	}
	return nil
}

// expect checks that the stream has no more bytes, and ends with want.
func (e *end) expect(want error) error {
	switch n, err := e.stream.Read(make([]byte, 1)); {
	case n > 0:
		return fmt.Errorf("%s: got bytes that were never sent", e.name)
	case !errors.Is(err, want):
		return fmt.Errorf("%s: want %q, but the stream ended with: %w", e.name, want.Error(), err)
	}
	return nil
}

func (e *end) reset() error { return errors.Join(e.socket.SetLinger(0), e.socket.Close()) }

// together runs steps at once, and returns at the first error. Closing the link ends the rest.
func together(steps ...func() error) error {
	results := make(chan error, len(steps))
	for _, step := range steps {
		go func() { results <- step() }()
	}
	for range steps {
		if err := <-results; err != nil {
			return err
		}
	}
	return nil
}

// pass moves n bytes from one end to the other.
func pass(from, to *end, n int) error {
	return together(func() error { return from.send(n) }, func() error { return to.receive(n) })
}

// passLast is like pass, with a half-close right behind the bytes.
func passLast(from, to *end, n int) error {
	return together(func() error {
		if err := from.send(n); err != nil {
			return err
		}
		return from.stream.CloseWrite()
	}, func() error {
		if err := to.receive(n); err != nil {
			return err
		}
		return to.expect(io.EOF)
	})
}

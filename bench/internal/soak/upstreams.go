package soak

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

// A ticket is the first bytes that a client sends. It lets the upstream hand its
// end of the connection to that client, so that one function can play both.
type ticket [16]byte

// upstreams are the servers behind the proxy.
type upstreams struct {
	listeners []net.Listener
	expected  sync.Map // ticket to chan net.Conn
	fail      func(error)
}

func listen(fail func(error)) (*upstreams, error) {
	u := &upstreams{fail: fail}
	for range 3 {
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			u.close()
			return nil, err
		}
		u.listeners = append(u.listeners, ln)
		go u.accept(ln)
	}
	return u, nil
}

func (u *upstreams) addresses() (addresses []string) {
	for _, ln := range u.listeners {
		addresses = append(addresses, ln.Addr().String())
	}
	return addresses
}

func (u *upstreams) close() {
	for _, ln := range u.listeners {
		ln.Close()
	}
}

// expect returns a channel for the connection that will present t.
func (u *upstreams) expect(t ticket) <-chan net.Conn {
	arrival := make(chan net.Conn, 1)
	u.expected.Store(t, arrival)
	return arrival
}

func (u *upstreams) accept(ln net.Listener) {
	for {
		conn, err := ln.Accept()
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				u.fail(err)
			}
			return
		}
		go u.admit(conn)
	}
}

func (u *upstreams) admit(conn net.Conn) {
	var t ticket
	_ = conn.SetDeadline(time.Now().Add(patience)) // it fails only once closed
	n, _ := io.ReadFull(conn, t[:])                // a client that waits in vain says so itself
	if arrival, ok := u.expected.LoadAndDelete(t); ok {
		arrival.(chan net.Conn) <- conn
		return
	}
	conn.Close()
	if n > 0 { // a health check sends nothing
		u.fail(fmt.Errorf("an upstream got %x, which is wrong or repeated", t[:n]))
	}
}

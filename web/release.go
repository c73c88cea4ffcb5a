package web

import (
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

// Idle reports whether f serves HTTP/1.1 without TLS, is waiting for a request with
// all its responses sent, and is not draining. It must be called on the core.
func (f *ConnFuture) Idle() bool {
	s := &f.first
	return f.session == session(s) && f.peer.TLS == nil && s.state == idle && s.flushed() &&
		!f.draining && !f.cancelled && !f.finished
}

// Release ends f, which must be [ConnFuture.Idle], and gives up its connection for
// somebody else to serve. Used says whether that has carried a request. It is called
// in place of a poll, by the task that polls f.
func (f *ConnFuture) Release(cx *future.Context) (conn *net.Conn, used bool) {
	if !f.Idle() {
		panic("percore: Release of an HTTP connection that is not idle")
	}
	f.finish(cx)
	f.first.state = closed
	return f.first.release(), f.first.served
}

// Resume tells f, before its first poll, that its connection has carried requests.
// The wait for the next is then limited by IdleTimeout, and not by HeadTimeout.
func (f *ConnFuture) Resume() { f.first.served = true }

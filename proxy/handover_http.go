package proxy

import (
	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/succession"
	"github.com/percore/percore/net"
)

// boardsVisitor reports whether v's task is to end, so that its connection can move.
// Once the successor has taken over, it drains a visitor that will not.
func (e *exodus) boardsVisitor(cx *future.Context, v *visitor) bool {
	if v.serving.Idle() {
		if pl := e.admit(cx, v.connection); pl != nil {
			m := &movingVisitor{connection: v.connection, socket: v.socket}
			_, m.used = v.serving.Release(cx)
			v.socket.visitors[v.core()].Remove(&v.node)
			e.board(pl, m, 0)
			return true
		}
	}
	if e.farewell.Load() && (v.secure || v.serving.HTTP2() || e.late.Load() || e.platforms[v.core()].standing[v.connection] == turnedAway) {
		v.serving.Drain()
	}
	return false
}

// A movingVisitor is an HTTP/1.1 client between two requests, as a passenger.
type movingVisitor struct {
	*connection
	socket *socket
	used   bool
	parcel *future.Outcome[net.Parcel] // nil until it is packed
}

func (m *movingVisitor) client() *connection { return m.connection }

func (m *movingVisitor) pack() future.Branch {
	m.parcel = future.Case(m.Conn.Pack())
	return m.parcel
}

func (m *movingVisitor) record() (succession.Connection, bool) {
	if m.parcel.Err != nil {
		return succession.Connection{}, false
	}
	r := m.describe(succession.IdleHTTP, m.parcel.Value)
	r.Used = m.used
	return r, true
}

func (m *movingVisitor) stay(t *core.Task) {
	if m.parcel != nil && m.parcel.Err == nil {
		m.Conn = m.parcel.Value.Unpack(t)
	}
	m.resumeHTTP(t, m.socket.lastHTTP.Load(), m.used)
}

func (m *movingVisitor) leave() { m.connection.leave(handedOver) }

func (c *connection) resumeHTTP(t *core.Task, l *listener, used bool) {
	v := c.newVisitor(l, nil)
	core.Spawn(t, v)
	if used {
		v.serving.Resume()
	}
}

// httpListenerAt returns the listener that would accept the client of s, if that
// speaks HTTP without TLS. As after a reload, it is the address that counts: a
// name may have passed to a listener with routes that the client is not meant for.
func (p *plan) httpListenerAt(s succession.Socket) *listener {
	to := placeOf(parcelOf(s).Local)
	found := p.socketAt(to, true)
	if found == nil || to.path != "" && placeOf(found.addr()) != to {
		return nil
	}
	if l := found.listener.Load(); l != nil && l.HTTP && l.tls == nil {
		return l
	}
	return nil
}

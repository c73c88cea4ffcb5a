package proxy

import (
	"cmp"
	stdnet "net"
	"net/netip"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/succession"
	"github.com/percore/percore/net"
)

// boardsRelay reports whether c's task is to end, so that its relay can move.
func (e *exodus) boardsRelay(cx *future.Context, c *connection) bool {
	held, ok := c.relay.Suspendable()
	if !ok {
		return false
	}
	pl := e.admit(cx, c)
	if pl != nil {
		e.board(pl, &movingRelay{connection: c}, held)
	}
	return pl != nil
}

// A movingRelay is a relayed connection as a passenger.
type movingRelay struct {
	*connection
	suspension *future.Outcome[net.SuspendedRelay] // nil until it is packed
}

func (m *movingRelay) client() *connection { return m.connection }

func (m *movingRelay) pack() future.Branch {
	m.suspension = future.Case(m.relay.Suspend())
	return m.suspension
}

func (m *movingRelay) record() (succession.Connection, bool) {
	if m.suspension.Err != nil {
		return succession.Connection{}, false
	}
	s := m.suspension.Value
	r := m.describe(succession.Relay, s.A, s.B)
	r.Route, r.Upstream, r.Server = m.server.upstream.route, m.server.upstream.label, m.server.address
	r.BytesIn, r.BytesOut = s.Relayed.AToB, s.Relayed.BToA
	r.Idle, r.IdleTimeout = s.Idle, s.IdleTimeout
	return r, true
}

func (m *movingRelay) stay(t *core.Task) {
	if m.suspension != nil && m.suspension.Err == nil {
		m.relay, m.Conn = m.suspension.Value.Resume(t)
	}
	core.Spawn(t, m.connection)
}

func (m *movingRelay) leave() {
	m.server.release(m.core())
	m.connection.leave(handedOver)
}

// resumeRelay serves the relay that r describes.
func (c *connection) resumeRelay(t *core.Task, r succession.Connection) {
	s := net.SuspendedRelay{
		A: parcelOf(r.Sockets[0]), B: parcelOf(r.Sockets[1]),
		Relayed: net.Relayed{AToB: r.BytesIn, BToA: r.BytesOut},
		Idle:    r.Idle, IdleTimeout: r.IdleTimeout,
	}
	c.relay, c.Conn = s.Resume(t)
	c.relayed = s.Relayed
	c.server.acquire(c.core())
	core.Spawn(t, c)
}

// describe returns what every kind of connection has.
func (c *connection) describe(kind string, sockets ...net.Parcel) succession.Connection {
	return succession.Connection{
		Kind: kind, Listener: c.front.name, Age: c.front.proxy.uptime() - c.began,
		Source: c.Source, Destination: c.Destination, ServerName: c.serverName,
		Sockets: mapSlice(sockets, func(p net.Parcel) succession.Socket {
			return succession.Socket{
				Descriptor: p.Descriptor, Unread: p.Unread,
				Network: p.Local.Network(), Local: p.Local.String(), Remote: p.Remote.String(),
			}
		}),
	}
}

func parcelOf(s succession.Socket) net.Parcel {
	addr := func(text string) net.Addr {
		if s.Network == "unix" {
			return &net.UnixAddr{Net: s.Network, Name: cmp.Or(text, "@")}
		}
		ip, _ := netip.ParseAddrPort(text) // it is only for logs
		return stdnet.TCPAddrFromAddrPort(ip)
	}
	return net.Parcel{Descriptor: s.Descriptor, Local: addr(s.Local), Remote: addr(s.Remote), Unread: s.Unread}
}

package web

import (
	"net/http"
	"net/netip"
	"time"

	stdnet "net"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/reactor"
)

// A peer is what the requests of one client connection share.
type peer struct {
	ConnInfo
	server *Server
	clock  *dateClock
	// These are made of Remote on demand.
	ipText, addressText string
}

// ip returns the client's address, which is not valid on a Unix socket.
func (p *peer) ip() netip.Addr {
	if tcp, ok := p.Remote.(*stdnet.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap().WithZone("")
	}
	return netip.Addr{}
}

func (p *peer) remoteText() string {
	if p.addressText == "" {
		p.addressText = p.Remote.String()
	}
	return p.addressText
}

func (p *peer) scheme() string {
	if p.TLS != nil {
		return "https"
	}
	return "http"
}

// forwardedFor returns what stands for the client in X-Forwarded-For.
func (p *peer) forwardedFor() string {
	if p.ipText == "" {
		p.ipText = "unknown" // RFC 7239's word
		if ip := p.ip(); ip.IsValid() {
			p.ipText = ip.String()
		}
	}
	return p.ipText
}

// A dateClock keeps a core's value for the Date field.
type dateClock struct {
	core  *core.Core
	home  *reactor.Reactor
	text  []byte
	until instant
}

var dateClocks = core.Local[dateClock]{New: func(c *core.Core) dateClock { return dateClock{core: c} }}

func (c *dateClock) date() []byte {
	if recent := c.home.Recent(); recent >= c.until {
		now := c.core.Now()
		c.text = now.UTC().AppendFormat(c.text[:0], http.TimeFormat)
		c.until = recent + int64(time.Second) - int64(now.Nanosecond())
	}
	return c.text
}

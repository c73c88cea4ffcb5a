package proxy

import (
	"log/slog"
	"net/netip"
	"time"

	"github.com/percore/percore/net"
)

// An accessRecord is a connection that has ended, and that no core touches again.
type accessRecord struct {
	*connection
	ended  time.Time
	reason closeReason
	err    error
	// request, if set, is what has ended. Its connection may live on.
	request *requestRecord
}

func (r *accessRecord) message() string {
	switch {
	case r.request != nil:
		return "request"
	case r.Conn == nil:
		return "session"
	}
	return "connection"
}

func (r *accessRecord) record() slog.Record {
	f := &slogForm{slog.NewRecord(r.ended, slog.LevelInfo, r.message(), 0)}
	r.fill(f)
	return f.Record
}

func (r *accessRecord) fill(f form) {
	optional(f, "listener", r.front.name)
	if r.Conn == nil {
		addPlace(f, "client", r.Source, nil)
		addPlace(f, "local", r.Destination, nil)
	} else {
		addPlace(f, "client", r.Source, r.Conn.RemoteAddr())
		addPlace(f, "local", r.Destination, r.Conn.LocalAddr())
	}
	if peer := r.peer(); peer != r.Source {
		addPlace(f, "via", peer, r.Conn.RemoteAddr())
	}
	optional(f, "server_name", r.serverName)
	if r.request != nil {
		r.request.fill(f) // the connection's server is its core's to change
		return
	}
	if r.server != nil {
		optional(f, "route", r.server.upstream.route)
		r.server.fill(f)
	}
	f.number("bytes_in", r.relayed.AToB)
	f.number("bytes_out", r.relayed.BToA)
	f.duration("duration_ms", r.ended.Sub(r.front.proxy.started)-r.began)
	f.text("reason", reasonNames[r.reason])
	if r.err != nil && r.reason != idle && r.reason != shutDown {
		optional(f, "error", r.err.Error())
	}
}

func (s *server) fill(f form) {
	optional(f, "upstream", s.upstream.label)
	if s.resolved().IsValid() {
		f.text("upstream_address", s.address)
	}
}

func optional(f form, key, value string) {
	if value != "" {
		f.text(key, value)
	}
}

// addPlace adds what describe would return.
func addPlace(f form, key string, ip netip.AddrPort, socket net.Addr) {
	if ip.IsValid() {
		f.address(key, ip)
	} else {
		f.text(key, describe(ip, socket))
	}
}

// describe spells an IP address, or else the Unix address of the socket.
func describe(ip netip.AddrPort, socket net.Addr) string {
	if unix, ok := socket.(*net.UnixAddr); ok && !ip.IsValid() {
		return unixPrefix + unix.Name
	}
	return ip.String()
}

package metrics

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// Access says who may use a debugging endpoint.
type Access int

const (
	// LoopbackOnly admits a request if it arrives from a loopback address or
	// over a Unix socket, names localhost or a loopback address as its Host, and
	// has no Forwarded or X-Forwarded-For header. The Host keeps out web pages
	// that point their own domain at 127.0.0.1 (DNS rebinding); the headers
	// keep out the clients of an HTTP proxy on the same machine.
	LoopbackOnly Access = iota
	// Anyone admits every request. There is no authentication.
	Anyone
)

// Guard returns a handler that passes to next the requests that access admits,
// and answers the others with 403 Forbidden and the reason. It suits pprof.
func Guard(access Access, next http.Handler) http.Handler {
	if access == Anyone {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !fromThisMachine(r):
			http.Error(w, "served to loopback clients only", http.StatusForbidden)
		case r.Header["Forwarded"] != nil || r.Header["X-Forwarded-For"] != nil:
			http.Error(w, "served to loopback clients only, not through a proxy", http.StatusForbidden)
		case !namesLoopback(r.Host):
			http.Error(w, "served only under the host name localhost or a loopback address", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func fromThisMachine(r *http.Request) bool {
	if _, ok := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); ok {
		return true
	}
	client, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && client.Addr().IsLoopback()
}

func namesLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	addr, err := netip.ParseAddr(name)
	return err == nil && addr.IsLoopback() || strings.EqualFold(name, "localhost")
}

package proxy

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/web"
)

// forwards reports whether the requests that come from ip are those of other clients.
func (l *listener) forwards(ip netip.Addr) bool {
	return slices.ContainsFunc(l.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(ip.WithZone("")) })
}

// clientBehind returns the client of a request from a trusted proxy: the last address
// in X-Forwarded-For that is not one too. What comes before that is the client's own word.
func (l *listener) clientBehind(proxy netip.Addr, h web.Header) netip.Addr {
	for _, list := range slices.Backward(h.Values("X-Forwarded-For")) {
		for list != "" {
			comma := strings.LastIndexByte(list, ',')
			item := strings.TrimSpace(list[comma+1:])
			list = list[:max(comma, 0)]
			if item == "" {
				continue
			}
			ip := parseForwarded(item)
			if !ip.IsValid() {
				return proxy
			}
			if !l.forwards(ip) {
				return ip
			}
			proxy = ip
		}
	}
	return proxy
}

// parseForwarded reads an address that may have brackets or a port. It returns zero for other text.
func parseForwarded(item string) netip.Addr {
	ip, err := netip.ParseAddr(strings.Trim(item, "[]"))
	if err != nil {
		withPort, _ := netip.ParseAddrPort(item)
		ip = withPort.Addr()
	}
	return ip.Unmap().WithZone("")
}

// screen returns the answer to a request that a list or a limit keeps out, or nil.
func (q *request) screen(t *core.Task, w web.ResponseWriter, r web.Request) error {
	l, ip := q.listener, q.visitor.Source.Addr()
	forwarded := l.forwards(ip)
	if forwarded {
		ip = l.clientBehind(ip, r.Header())
	}
	wait, refused := l.guard.check(t, l.proxy, ip)
	if refused == nil {
		wait, refused = l.routeGuards[q.route.name].check(t, l.proxy, ip)
	}
	if refused == nil && forwarded && l.MaxConnectionsPerSource > 0 {
		q.source = sourceOf(ip, l.IPv6Prefix)
		q.counted = l.usage.sources.Load().add(q.source, l.MaxConnectionsPerSource)
		if !q.counted {
			refused = errSourceFull
		}
	}
	if refused == nil {
		return nil
	}
	l.usage.refusedRequests[refused.reason].Add(1)
	if p := l.proxy; p.refusalWarning[refused.reason].allow(p.clock) {
		p.log.Warn(refusalWarnings[refused.reason], "listener", l.Name, "route", q.route.name, "client", ip.String())
	}
	if refused == errDenied {
		return &web.Error{Status: http.StatusForbidden, Cause: refused}
	}
	seconds := cmp.Or((wait+time.Second-1)/time.Second, 1)
	w.Header().Set("Retry-After", strconv.FormatInt(int64(seconds), 10))
	return &web.Error{Status: http.StatusTooManyRequests, Cause: refused}
}

// unscreen gives back what screen has counted.
func (q *request) unscreen() {
	if q.counted {
		q.listener.usage.sources.Load().remove(q.source)
	}
}

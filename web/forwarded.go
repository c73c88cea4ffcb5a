package web

import (
	"bytes"
	"net/netip"
	"slices"

	"github.com/percore/percore/web/internal/field"
)

// The names are shared by all requests, which never change a name in place.
var (
	forwardedFor   = []byte("X-Forwarded-For")
	forwardedHost  = []byte("X-Forwarded-Host")
	forwardedProto = []byte("X-Forwarded-Proto")
)

// addForwarded tells the upstream where x's request came from, once.
func (p *ReverseProxy) addForwarded(x *exchange) {
	req, l := &x.req, &x.req.header
	if req.forwarded {
		return
	}
	req.forwarded = true
	trusted := len(p.TrustedSources) > 0 && trusts(p.TrustedSources, x.peer.ip())
	var chain []byte
	var hasHost, hasProto bool
	l.Remove(func(f *field.Field) bool {
		switch {
		case !f.Kind.Forwarding():
			return !trusted && passesForForwarding(f.Name)
		case !trusted || f.Hop:
			return true
		case f.Kind == field.ForwardedFor && len(f.Value) > 0:
			chain = appendItem(chain, f.Value)
		}
		hasHost, hasProto = hasHost || f.Kind == field.ForwardedHost, hasProto || f.Kind == field.ForwardedProto
		return f.Kind == field.ForwardedFor
	})
	if chain == nil {
		chain = field.Keep(l, x.peer.forwardedFor())
	} else {
		chain = field.Join(l, chain, ", ", x.peer.forwardedFor())
	}
	l.Fields = append(l.Fields, field.Field{Name: forwardedFor, Value: chain, Kind: field.ForwardedFor})
	if !hasProto {
		l.Fields = append(l.Fields, field.Field{Name: forwardedProto, Value: field.Keep(l, x.peer.scheme()), Kind: field.ForwardedProto})
	}
	if host := req.host(); !hasHost && len(host) > 0 {
		l.Fields = append(l.Fields, field.Field{Name: forwardedHost, Value: host, Kind: field.ForwardedHost})
	}
}

// passesForForwarding reports whether name is that of a forwarded field but for
// underscores, which CGI and its heirs cannot tell from hyphens.
func passesForForwarding(name []byte) bool {
	if len(name) == 0 || field.Lower(name[0]) != 'x' || bytes.IndexByte(name, '_') < 0 {
		return false
	}
	return field.KindOf(bytes.ReplaceAll(name, []byte("_"), []byte("-"))).Forwarding()
}

// appendItem adds to a list. A field's value has no spare room, so a second item copies it.
func appendItem(list, item []byte) []byte {
	if list == nil {
		return slices.Clip(item)
	}
	return append(append(list, ", "...), item...)
}

func trusts(sources []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(sources, func(source netip.Prefix) bool { return source.Contains(ip) })
}

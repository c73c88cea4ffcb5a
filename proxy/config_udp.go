package proxy

import (
	"cmp"
	"regexp"
	"strings"
	"time"
)

// The limits of a UDP listener that a zero field stands for.
const (
	DefaultMaxSessions    = 16384
	DefaultSessionTimeout = time.Minute
)

// udpAddress matches the ways of Envoy, HAProxy, Compose and nginx to say UDP in an address.
var udpAddress = regexp.MustCompile(`^(?i:udp(?:://|@)([^/]*)/?|([^/]*)[/ ]udp)$`)

// cutUDP returns address without its mention of UDP, and whether it had one.
func cutUDP(address string) (string, bool) {
	parts := udpAddress.FindStringSubmatch(strings.TrimSpace(address))
	if parts == nil || strings.HasPrefix(address, unixPrefix) {
		return address, false
	}
	return tidyAddress(parts[1] + parts[2]), true
}

// tidiedUDP moves any mention of UDP from l's addresses to its field.
func (l Listener) tidiedUDP() Listener {
	address, udp := cutUDP(l.Address)
	l.Address, l.UDP = address, l.UDP || udp
	if l.UDP {
		l.Upstreams = mapSlice(l.Upstreams, func(u Upstream) Upstream {
			u.Address, _ = cutUDP(u.Address)
			return u
		})
	}
	return l
}

// withUDPDefaults fills in the defaults of a UDP listener that differ from those for TCP.
func (l Listener) withUDPDefaults() Listener {
	if !l.UDP {
		return l
	}
	l.Name = cmp.Or(l.Name, l.Address+"/udp")
	l.IdleTimeout = cmp.Or(l.IdleTimeout, DefaultSessionTimeout)
	l.MaxConnections = cmp.Or(l.MaxConnections, DefaultMaxSessions)
	if h := &l.HealthCheck; !h.sends() {
		h.Mode = cmp.Or(h.Mode, HealthPassive)
	}
	return l
}

func (p Probe) sends() bool { return p.Send != "" || p.SendHex != "" }

// forProtocol returns a checker that knows the addresses of l's protocol: TCP and UDP do not share ports.
func (v checker) forProtocol(l Listener) checker {
	if l.UDP {
		v.bound = v.boundUDP
	}
	return v
}

func (v checker) udp(l Listener) {
	notNegative(v.at("responses"), l.Responses)
	if !l.UDP {
		if l.Responses > 0 {
			v.at("responses").fail("has no effect unless the listener has udp: true")
		}
		return
	}
	refuse := func(key string, set bool) {
		if set {
			v.at(key).fail("cannot be used on a UDP listener")
		}
	}
	refuse("http", l.HTTP)
	refuse("Router", l.Router != nil)
	refuse("routes", len(l.Routes) > 0)
	refuse("certificates", len(l.Certificates) > 0)
	refuse("accept_proxy", l.AcceptProxy)
	refuse("send_proxy", l.SendProxy != "")
	refuse("handshake_timeout", l.HandshakeTimeout != 0)
	refuse("upstream_tls", l.UpstreamTLS.on())
	refuse("max_queue", l.MaxQueue != 0)
	refuse("queue_timeout", l.QueueTimeout != 0)
	if strings.HasPrefix(l.Address, unixPrefix) {
		v.at("address").fail("a UDP listener needs host:port")
	}
	for i, u := range l.Upstreams {
		if strings.HasPrefix(u.Address, unixPrefix) {
			v.item("upstreams", i).at("address").fail("an upstream of a UDP listener needs host:port")
		}
	}
	switch h := l.HealthCheck; {
	case h.withDefaults().Type != ProbeTCP:
		v.at("health_check").fail("a UDP upstream is probed with send and expect, not with %s", h.withDefaults().Type)
	case h.Type != "":
		v.at("health_check.type").fail("a UDP upstream is probed with a datagram; leave the type out")
	case !h.sends() && (h.Mode.active() || h.Expect != "" || h.ExpectHex != ""):
		v.at("health_check").fail("probing a UDP upstream needs send or send_hex: a datagram that it answers")
	}
}

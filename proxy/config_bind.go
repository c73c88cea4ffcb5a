package proxy

import (
	"cmp"
	"regexp"
	"strings"
)

// bindings holds what listens where, by port or socket path.
type bindings map[endpoint]*portOwners

// portOwners names the listeners of one port by their paths in the config.
type portOwners struct {
	byHost    map[string]string // under ownHost
	first     string
	firstIPv4 string // a name counts as IPv4
}

// ownHost returns e's host, with localhost as the address that it binds.
func (e endpoint) ownHost() string {
	if e.named() && e.loopback() {
		return "127.0.0.1"
	}
	return e.host
}

// rival returns the listener that keeps e from listening, if there is one.
// The IPv4 and IPv6 wildcards share a port if mayPair is set.
func (o *portOwners) rival(e endpoint, mayPair bool) string {
	v4, v6 := o.byHost[anyIPv4], o.byHost[anyIPv6]
	same := cmp.Or(o.byHost[e.ownHost()], o.byHost[anyHost])
	switch {
	case same != "":
		return same
	case mayPair && len(o.byHost) == 1 && (e.host == anyIPv4 && v6 != "" || e.host == anyIPv6 && v4 != ""):
		return ""
	case e.host == anyHost, e.host == anyIPv6:
		return o.first
	case e.host == anyIPv4:
		return cmp.Or(o.firstIPv4, v6)
	case e.ip().Is6():
		return v6
	}
	return cmp.Or(v4, v6)
}

// answering returns the listener that is known to get a connection made to e.
func (o *portOwners) answering(e endpoint) string {
	switch owner := o.byHost[e.ownHost()]; {
	case owner != "" || !e.loopback():
		return owner
	case e.ip().Is6():
		return cmp.Or(o.byHost[anyHost], o.byHost[anyIPv6])
	}
	return cmp.Or(o.byHost[anyHost], o.byHost[anyIPv4], o.byHost[anyIPv6])
}

func (v checker) endpoint(address string) (endpoint, bool) {
	e, err := parseEndpoint(address)
	if address == "" {
		v.fail("is required")
	} else if err != nil {
		v.fail("%.300q: %v", address, err)
	}
	return e, err == nil
}

var descriptorAddress = regexp.MustCompile(`^(?i:fd)(:|@|://)\d*$`)

// bind claims an address to listen on. The kernel would not catch a clash,
// since sockets with SO_REUSEPORT share a port.
func (v checker) bind(address string, mayPair bool) {
	if descriptorAddress.MatchString(address) {
		v.fail("%q: the proxy cannot listen on an inherited descriptor; want host:port or unix:/path", address)
		return
	}
	e, ok := v.endpoint(address)
	socket := endpoint{path: e.path, port: e.port}
	if !ok || socket == (endpoint{}) { // port 0 asks for any free port
		return
	}
	owners := v.bound[socket]
	if owners == nil {
		owners = &portOwners{byHost: map[string]string{}, first: v.path}
		v.bound[socket] = owners
	} else if rival := owners.rival(e, mayPair); rival != "" {
		hint := ""
		if e.wildcard() && owners.byHost[e.host] == "" {
			hint = "; :port and [::]:port cover every interface and both families, and 0.0.0.0:port all of IPv4"
		}
		v.fail("%q is already taken by %s%s", address, rival, hint)
		return
	}
	owners.byHost[e.ownHost()] = v.path
	if !e.ip().Is6() {
		owners.firstIPv4 = cmp.Or(owners.firstIPv4, v.path)
	}
}

func (v checker) upstream(address string, seen map[endpoint]string) {
	e, ok := v.endpoint(address)
	if !ok {
		return
	}
	// Passing on to another listener is useful: route by name, then terminate TLS.
	listener, _, _ := strings.Cut(v.path, ".")
	owners := v.bound[endpoint{path: e.path, port: e.port}]
	switch {
	case e.wildcard(), e.path == "" && e.port == 0:
		v.fail("%q needs a host and a port to connect to, as in 127.0.0.1:%d", address, cmp.Or(e.port, 8080))
	case owners != nil && owners.answering(e) == listener+".address":
		v.fail("%q is this listener's own address, so connections would loop", address)
	default:
		unique(v, seen, e, address)
	}
}

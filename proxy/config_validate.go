package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/percore/percore/proxy/internal/strictyaml"
)

const maxWeight = 1000

// Validate reports every problem with c, one a line, each under the key that a
// config file would give it. It reads the certificate files, and neither opens
// a socket nor looks up a name.
func (c Config) Validate() error {
	var errs []error
	c.check(func(path, cause string) { errs = append(errs, fmt.Errorf("%s: %s", path, cause)) })
	return errors.Join(errs...)
}

// A checker reports problems with the value at path.
type checker struct {
	path   string
	report func(path, cause string)
	bound  bindings
}

// bindings holds the path of whatever listens on each address, by port and
// socket path and then by host.
type bindings map[endpoint]map[string]string

func (v checker) at(key string) checker {
	v.path = strings.TrimPrefix(v.path+"."+key, ".")
	return v
}

func (v checker) item(key string, i int) checker { return v.at(fmt.Sprintf("%s[%d]", key, i)) }

func (v checker) fail(format string, args ...any) { v.report(v.path, fmt.Sprintf(format, args...)) }

func (c Config) check(report func(path, cause string)) {
	v := checker{report: report, bound: bindings{}}
	if err := c.Backend.UnmarshalText([]byte(c.Backend)); err != nil {
		v.at("backend").fail("%v", err)
	}
	notNegative(v.at("cores"), c.Cores)
	notNegative(v.at("max_connections"), c.MaxConnections)
	notNegative(v.at("shutdown_delay"), c.ShutdownDelay)
	notNegative(v.at("drain_timeout"), c.DrainTimeout)
	oneOf(v.at("access_log.format"), c.AccessLog.Format, "json", "text")
	v.at("access_log").logOutput(c.AccessLog)
	if len(c.Listeners) == 0 {
		v.at("listeners").fail("at least one listener is required")
	}
	// Every address is bound before any upstream is compared with them.
	for i, l := range c.Listeners {
		v.item("listeners", i).at("address").bind(l.Address)
	}
	names := map[string]string{}
	for i, l := range c.Listeners {
		v := v.item("listeners", i)
		if l.Name != "" {
			unique(v.at("name"), names, l.Name, l.Name)
		}
		v.listener(l)
	}
	if c.Admin != (Admin{}) {
		v.at("admin.address").bind(c.Admin.Address)
	}
}

// logOutput refuses the words that would create a file by accident.
func (v checker) logOutput(log AccessLog) {
	word := strings.ToLower(log.Output)
	if !log.isStream() && slices.Contains([]string{"stdout", "stderr", "-", "on", "off", "true", "false", "none"}, word) {
		v.at("output").fail("want stdout, stderr or a file, not %q; leave it out for no log", log.Output)
	}
}

func (log AccessLog) isStream() bool { return log.Output == "stdout" || log.Output == "stderr" }

func (v checker) printable(name string) {
	if !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		v.fail("%q is not printable text", name)
	}
}

func (v checker) listener(l Listener) {
	v.at("name").printable(l.Name)
	notNegative(v.at("handshake_timeout"), l.HandshakeTimeout)
	notNegative(v.at("idle_timeout"), l.IdleTimeout)
	v.trust(l)
	for i, c := range l.Certificates {
		if _, err := c.load(); err != nil {
			v.item("certificates", i).fail("%v", err)
		}
	}
	switch {
	case l.Router != nil && len(l.Upstreams) == 0:
		v.poolSettings(l.Pool)
	case len(l.Routes) == 0 || len(l.Upstreams) > 0:
		v.pool(l.Pool)
	case !reflect.ValueOf(l.Pool).IsZero():
		v.fail("has settings for upstreams but none of its own; routes inherit nothing, so move the settings into each route")
	}
	names, serverNames := map[string]string{}, map[string]string{}
	for i, r := range l.Routes {
		v := v.item("routes", i)
		if len(r.ServerNames) == 0 && (l.Router == nil || r.Name == "") {
			v.at("server_names").fail("at least one name is required; the listener's own upstreams are the default route")
		}
		// A default name that repeats a server name is reported as that.
		if name := r.name(); r.Name != "" || name != "" && serverNames[name] == "" {
			unique(v.at("name"), names, name, name)
		}
		v.route(r, serverNames)
	}
}

func (v checker) trust(l Listener) {
	unix, listed := strings.HasPrefix(l.Address, unixPrefix), len(l.TrustedSources) > 0
	switch {
	case listed && !l.AcceptProxy:
		v.at("trusted_sources").fail("has no effect without accept_proxy: true")
	case listed && unix:
		v.at("trusted_sources").fail("does not apply to a Unix socket, whose permissions decide who connects")
	case l.AcceptProxy && !listed && !unix:
		v.at("accept_proxy").fail("needs trusted_sources, or any client could claim any address")
	}
	seen := map[netip.Prefix]string{}
	for i, p := range l.TrustedSources {
		switch v := v.item("trusted_sources", i); {
		case !p.IsValid():
			v.fail("is not a CIDR range")
		case p.Addr().Is4In6():
			v.fail("write %s as an IPv4 range", p)
		case p != p.Masked():
			v.fail("%s is ambiguous; write %s for the network or %s/%d for the host", p, p.Masked(), p.Addr(), p.Addr().BitLen())
		default:
			unique(v, seen, p, p.String())
		}
	}
}

func (v checker) route(r Route, seen map[string]string) {
	v.at("name").printable(r.Name)
	for i, name := range r.ServerNames {
		v, canonical := v.item("server_names", i), canonicalName(name)
		if isHostName(strings.TrimPrefix(canonical, "*.")) {
			unique(v, seen, canonical, name)
		} else {
			v.fail("want an ASCII host name or a wildcard such as *.example.com, not %q", name)
		}
	}
	v.pool(r.Pool)
}

func (v checker) pool(p Pool) {
	if len(p.Upstreams) == 0 {
		v.at("upstreams").fail("at least one upstream is required")
	}
	seen := map[endpoint]string{}
	for i, u := range p.Upstreams {
		v := v.item("upstreams", i)
		v.at("address").upstream(u.Address, seen)
		if u.Weight < 0 || u.Weight > maxWeight {
			v.at("weight").fail("must be from 1 to %d, not %d", maxWeight, u.Weight)
		}
	}
	v.poolSettings(p)
}

func (v checker) poolSettings(p Pool) {
	oneOf(v.at("balance"), p.Balance, RoundRobin, LeastConnections)
	oneOf(v.at("send_proxy"), p.SendProxy, HeaderV1, HeaderV2)
	notNegative(v.at("connect_timeout"), p.ConnectTimeout)
	notNegative(v.at("resolve_interval"), p.ResolveInterval)

	v, h := v.at("health_check"), p.HealthCheck
	oneOf(v.at("mode"), h.Mode, HealthBoth, HealthActive, HealthPassive, HealthOff)
	notNegative(v.at("interval"), h.Interval)
	notNegative(v.at("timeout"), h.Timeout)
	notNegative(v.at("down_after"), h.DownAfter)
	notNegative(v.at("up_after"), h.UpAfter)
}

func (v checker) endpoint(address string) (endpoint, bool) {
	e, err := parseEndpoint(address)
	if address == "" {
		v.fail("is required")
	} else if err != nil {
		v.fail("%q: %v", address, err)
	}
	return e, err == nil
}

// bind claims an address to listen on. The kernel would not catch a clash,
// since sockets with SO_REUSEPORT share a port.
func (v checker) bind(address string) {
	e, ok := v.endpoint(address)
	socket := endpoint{path: e.path, port: e.port}
	if !ok || socket == (endpoint{}) { // port 0 asks for any free port
		return
	}
	hosts := v.bound[socket]
	owner := cmp.Or(hosts[e.host], hosts[""])
	switch {
	case hosts == nil:
		v.bound[socket] = map[string]string{e.host: v.path}
	case owner != "":
		v.fail("%q is already taken by %s", address, owner)
	case e.host == "":
		v.fail("%q means every interface, but another listener has that port", address)
	default:
		hosts[e.host] = v.path
	}
}

func (v checker) upstream(address string, seen map[endpoint]string) {
	e, ok := v.endpoint(address)
	if !ok {
		return
	}
	hosts := v.bound[endpoint{path: e.path, port: e.port}]
	owner := hosts[e.host]
	if e.loopback() {
		owner = cmp.Or(owner, hosts[""])
	}
	// Passing on to another listener is useful: route by name, then terminate TLS.
	listener, _, _ := strings.Cut(v.path, ".")
	switch {
	case e.path == "" && (e.host == "" || e.port == 0):
		v.fail("%q needs a host and a port to connect to, as in 127.0.0.1:8080", address)
	case owner == listener+".address":
		v.fail("%q is this listener's own address, so connections would loop", address)
	default:
		unique(v, seen, e, address)
	}
}

func unique[K comparable](v checker, seen map[K]string, key K, spelling string) {
	if first, ok := seen[key]; ok {
		v.fail("%q repeats %s", spelling, first)
		return
	}
	seen[key] = v.path
}

func notNegative[T int | time.Duration](v checker, n T) {
	if n < 0 {
		v.fail("must not be negative, but is %v", n)
	}
}

// oneOf accepts any of choices, and the empty string for the default.
func oneOf[T ~string](v checker, value T, choices ...T) {
	if value == "" || slices.Contains(choices, value) {
		return
	}
	var words []string
	for _, choice := range choices {
		words = append(words, string(choice))
	}
	v.fail("unknown value %q; %s", value, strictyaml.Suggest(string(value), words))
}

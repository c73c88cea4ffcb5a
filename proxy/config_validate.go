package proxy

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/percore/percore/proxy/internal/strictyaml"
)

const (
	maxWeight = 1000
	maxCores  = 1024 // as in core.Config
)

// Validate reports every problem with c, one a line, each under the key that a
// config file would give it. It reads the certificate files, and neither opens
// a socket nor looks up a name.
func (c Config) Validate() error {
	return collect(func(v checker) { v.config(c.tidied()) })
}

// collect returns the problems that check finds.
func collect(check func(checker)) error {
	var errs []error
	report := func(path, cause string) { errs = append(errs, fmt.Errorf("%s: %s", path, cause)) }
	check(newChecker(report, func() bool { return false }))
	return errors.Join(errs...)
}

// A checker reports problems with the value at path.
type checker struct {
	path     string
	report   func(path, cause string)
	enough   func() bool // whether to stop looking
	bound    bindings
	boundUDP bindings
	keyring  *keyring
	http     bool // the value is in an HTTP listener
}

func newChecker(report func(path, cause string), enough func() bool) checker {
	return checker{report: report, enough: enough, bound: bindings{}, boundUDP: bindings{}, keyring: newKeyring()}
}

func (v checker) at(key string) checker {
	v.path = strings.TrimPrefix(v.path+"."+key, ".")
	return v
}

func (v checker) item(key string, i int) checker { return v.at(fmt.Sprintf("%s[%d]", key, i)) }

func (v checker) fail(format string, args ...any) { v.report(v.path, fmt.Sprintf(format, args...)) }

func (v checker) try(err error) {
	if err != nil {
		v.fail("%v", err)
	}
}

// config checks c, which has been tidied.
func (v checker) config(c Config) {
	if err := c.Backend.UnmarshalText([]byte(c.Backend)); err != nil {
		v.at("backend").fail("%v", err)
	}
	notNegative(v.at("cores"), c.Cores)
	if c.Cores > maxCores {
		v.at("cores").fail("must be at most %d, not %d", maxCores, c.Cores)
	}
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
		v.item("listeners", i).forProtocol(l).at("address").bind(l.Address, true)
	}
	names := map[string]string{}
	for i, l := range c.Listeners {
		if v.enough() {
			return
		}
		v := v.item("listeners", i).forProtocol(l)
		if l.Name != "" {
			unique(v.at("name"), names, l.Name, l.Name)
		}
		v.listener(l)
	}
	if c.Admin != (Admin{}) {
		v.at("admin.address").bind(c.Admin.Address, false)
	}
	if c.Handover != "" {
		v.at("handover").handover(c.Handover)
	}
}

// The outputs that would create a file by accident.
var (
	logService   = regexp.MustCompile(`^(?i:(r?syslog|journald?|console)($|[: ])|std(out|err) |(fd|unix|udp|tcp)[:@]|\w+://|\||[\d.]+:\d+$)`)
	bareVariable = regexp.MustCompile(`^\$[A-Z_][A-Z0-9_]*$`)
)

func (v checker) logOutput(log AccessLog) {
	switch v := v.at("output"); {
	case logService.MatchString(log.Output):
		v.fail("the log goes to stdout, stderr or a file, and cannot go to %q; put ./ before a file of that name", log.Output)
	case bareVariable.MatchString(log.Output):
		v.fail("a config file writes a variable as ${%s}; put ./ before a file named %s", log.Output[1:], log.Output)
	}
}

func (log AccessLog) isFile() bool {
	return log.Output != "" && log.Output != "stdout" && log.Output != "stderr"
}

// certificate loads c once, however many listeners have it.
func (v checker) certificate(c Certificate) {
	if !v.enough() {
		_, err := v.keyring.pair(c)
		v.try(err)
	}
}

func (v checker) printable(name string) {
	if !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		v.fail("%q is not printable text", name)
	}
}

func (v checker) listener(l Listener) {
	v.http = l.HTTP
	v.at("name").printable(l.Name)
	notNegative(v.at("handshake_timeout"), l.HandshakeTimeout)
	notNegative(v.at("idle_timeout"), l.IdleTimeout)
	v.trust(l)
	v.limits(l)
	v.udp(l)
	v.at("tls").listenerTLS(l)
	for i, c := range l.Certificates {
		v.item("certificates", i).certificate(c)
	}
	if l.HTTP {
		v.httpListener(l)
		return
	}
	v.noHTTP(l)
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
	v.at("trusted_sources").ranges(l.TrustedSources)
}

// ranges checks a list of CIDR ranges.
func (v checker) ranges(list []netip.Prefix) {
	seen, listPath := map[netip.Prefix]string{}, v.path
	for i, p := range list {
		v.path = fmt.Sprintf("%s[%d]", listPath, i)
		if v.cidr(p) {
			unique(v, seen, p, p.String())
		}
	}
}

// cidr reports whether p is a range that can be read in only one way.
func (v checker) cidr(p netip.Prefix) bool {
	switch {
	case !p.IsValid():
		v.fail("is not a CIDR range")
	case p.Addr().Is4In6():
		v.fail("write %s as an IPv4 range", p)
	case p != p.Masked():
		v.fail("%s is ambiguous; write %s for the network or %s/%d for the host", p, p.Masked(), p.Addr(), p.Addr().BitLen())
	default:
		return true
	}
	return false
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
		if v.enough() {
			return
		}
		v := v.item("upstreams", i)
		v.at("address").upstreamURL(u.Address, seen)
		notNegative(v.at("max_connections"), u.MaxConnections)
		if u.Weight < 0 || u.Weight > maxWeight {
			v.at("weight").fail("must be from 1 to %d, not %d", maxWeight, u.Weight)
		}
	}
	v.poolSettings(p)
}

func (v checker) poolSettings(p Pool) {
	oneOf(v.at("balance"), p.Balance, RoundRobin, LeastConnections, Hash)
	v.upstreamSettings(p)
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

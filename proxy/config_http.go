package proxy

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

// HTTPLimits are the settings of an HTTP listener that concern its clients.
type HTTPLimits struct {
	// TrustedProxies are the clients whose X-Forwarded fields are believed.
	TrustedProxies []netip.Prefix `config:"trusted_proxies,split"`

	// HeadTimeout limits the arrival of a request's head. The default is 10 seconds.
	HeadTimeout time.Duration `config:"head_timeout,limit"`

	// BodyTimeout is how long a client or an upstream may make no progress in a
	// body. The default is a minute.
	BodyTimeout time.Duration `config:"body_timeout,limit"`

	// MaxHeadSize limits the head of a request or response, in bytes. The default is 64 KiB.
	MaxHeadSize int64 `config:"max_head_size"`

	// MaxBodySize limits a request's body. The default is 4 GiB, and -1 means no limit.
	MaxBodySize int64 `config:"max_body_size,limit"`
}

// HTTPRules say what becomes of the requests of an HTTP listener or route.
type HTTPRules struct {
	// RequestHeaders changes what upstreams get, X-Forwarded fields included.
	RequestHeaders HeaderChanges `config:"request_headers"`

	// ResponseHeaders changes what clients get.
	ResponseHeaders HeaderChanges `config:"response_headers"`

	// Redirect answers in place of upstreams.
	Redirect Redirect `config:"redirect"`

	// ResponseTimeout limits the wait for the head of an upstream's response, after
	// which the client gets 504. The default is a minute, and none for gRPC.
	ResponseTimeout time.Duration `config:"response_timeout,limit"`
}

// HeaderChanges remove header fields, and then set others.
type HeaderChanges struct {
	// Set gives values by name. Each replaces all fields with that name.
	Set map[string]string `config:"set"`

	// Remove lists names.
	Remove []string `config:"remove,split"`
}

// A Redirect sends clients elsewhere.
type Redirect struct {
	// To is "https" for the same host and target over TLS, "https://:8443" for that
	// on another port, or else a URL or a path. The request's target is appended if
	// To has no path, or if the route strips its prefix.
	To string `config:"to,main" words:"https"`

	// Status is 301, 302, 303, 307 or 308. The default is 301 for GET and HEAD, and
	// 308, which keeps the method and body, for the rest.
	Status int `config:"status"`
}

// foreignVariable matches a value that is a variable of nginx or HAProxy.
var foreignVariable = regexp.MustCompile(`^(\$[a-z_]+|%\[[a-z_.()]+\])$`)

// maxHeadSize bounds HTTPLimits.MaxHeadSize.
const maxHeadSize = 16 << 20

// hosts returns the names that an HTTP route serves.
func (r Route) hosts() []string { return slices.Concat(r.ServerNames, r.Hosts) }

// prefix returns PathPrefix unescaped, and without a final slash.
func (r Route) prefix() string {
	plain, err := url.PathUnescape(r.PathPrefix)
	if err != nil {
		plain = r.PathPrefix
	}
	return strings.TrimSuffix(plain, "/")
}

// defaultPorts are those of the schemes that an upstream may have.
var defaultPorts = map[string]string{"http": "80", "https": "443", "h2c": "80"}

// splitScheme returns the scheme of an upstream's address, if it has one of
// ours, and the address as "host:port" or "unix:path".
func splitScheme(address string) (scheme, rest string) {
	scheme, rest, _ = strings.Cut(address, "://")
	scheme = strings.ToLower(scheme)
	if defaultPorts[scheme] == "" {
		return "", address
	}
	rest = strings.TrimSuffix(rest, "/")
	if strings.LastIndexByte(rest, ':') <= strings.LastIndexByte(rest, ']') {
		rest += ":" + defaultPorts[scheme]
	}
	return scheme, rest
}

// endpoint returns where u is, which has been checked.
func (u Upstream) endpoint() endpoint {
	_, address := splitScheme(u.Address)
	e, _ := parseEndpoint(address)
	return e
}

func (v checker) upstreamURL(address string, seen map[endpoint]string) {
	switch scheme, rest := splitScheme(address); {
	case scheme != "" && !v.http:
		v.fail("%q is a URL, which needs http: true; to relay TCP, write %s", address, rest)
	case scheme != "" && strings.ContainsAny(rest, "/?#@"):
		v.fail("%q may have only a scheme, a host and a port", address)
	case scheme == "" && v.http && strings.Contains(address, "://"):
		v.fail("%q: want http://, https://, or h2c:// for HTTP/2 and gRPC in clear text", address)
	default:
		v.upstream(rest, seen)
	}
}

// noHTTP reports the settings of l that only an HTTP listener can have.
func (v checker) noHTTP(l Listener) {
	needHTTP(v, l.HTTPLimits)
	needHTTP(v, l.HTTPRules)
	for i, r := range l.Routes {
		v := v.item("routes", i)
		needHTTP(v, r.HTTPRules)
		needHTTP(v, Route{Hosts: r.Hosts, PathPrefix: r.PathPrefix, StripPrefix: r.StripPrefix})
	}
}

func needHTTP[T HTTPLimits | HTTPRules | Route](v checker, settings T) {
	for f, value := range reflect.ValueOf(settings).Fields() {
		if key, _, _ := strings.Cut(f.Tag.Get("config"), ","); !value.IsZero() {
			v.at(key).fail("has no effect unless the listener has http: true")
		}
	}
}

func (v checker) httpListener(l Listener) {
	if l.Router != nil {
		v.fail("an HTTP listener has routes, and cannot have a Router")
	}
	v.at("trusted_proxies").ranges(l.TrustedProxies)
	notNegative(v.at("head_timeout"), l.HeadTimeout)
	notNegative(v.at("body_timeout"), l.BodyTimeout)
	if l.MaxHeadSize < 0 || l.MaxHeadSize > maxHeadSize {
		v.at("max_head_size").fail("must be from 1 byte to 16 MiB, not %d bytes", l.MaxHeadSize)
	}
	v.rules(l.HTTPRules)
	switch {
	case len(l.Routes) == 0 || len(l.Upstreams) > 0 || l.Redirect != Redirect{}:
		v.destination(l.Pool, l.Redirect)
	case !reflect.ValueOf(l.Pool).IsZero():
		v.fail("has settings for upstreams but none of its own; routes inherit none of those, so move them into each route")
	}
	names, matches := map[string]string{}, map[string]string{}
	if len(l.Upstreams) > 0 || l.Redirect != (Redirect{}) {
		matches[""] = "the listener's own upstreams or redirect"
	}
	for i, r := range l.Routes {
		if v.enough() {
			return
		}
		v := v.item("routes", i)
		known := len(matches)
		v.httpRoute(r, matches)
		if r.Name != "" || len(matches) > known { // else it is reported as a repeated match
			unique(v.at("name"), names, r.name(), r.name())
		}
	}
}

func (v checker) httpRoute(r Route, matches map[string]string) {
	v.at("name").printable(r.name())
	prefix := r.prefix()
	switch {
	case strings.ContainsAny(r.PathPrefix, "*?#"):
		v.at("path_prefix").fail("%q is a prefix, with no wildcard or query; /api matches /api and all beneath it", r.PathPrefix)
	case prefix != "" && (prefix != path.Clean(prefix) || prefix[0] != '/' || prefix == "/"):
		v.at("path_prefix").fail("want a path that begins with / and has no empty or dot segment, not %q", r.PathPrefix)
	case r.StripPrefix && r.PathPrefix == "":
		v.at("strip_prefix").fail("has no effect without a path_prefix")
	case len(r.hosts()) == 0 && r.PathPrefix == "":
		v.fail("needs hosts or a path_prefix; the listener's own upstreams are the default route")
	case len(r.hosts()) == 0:
		unique(v.at("path_prefix"), matches, prefix, r.PathPrefix)
	}
	for i, name := range r.ServerNames {
		v.item("server_names", i).host(name, r, matches)
	}
	for i, name := range r.Hosts {
		v.item("hosts", i).host(name, r, matches)
	}
	v.rules(r.HTTPRules)
	v.destination(r.Pool, r.Redirect)
}

func (v checker) host(name string, r Route, matches map[string]string) {
	canonical := canonicalName(name)
	ip, err := netip.ParseAddrPort(canonical + ":0")
	if isHostName(strings.TrimPrefix(canonical, "*.")) || err == nil && ip.Addr().Zone() == "" {
		unique(v, matches, canonical+r.prefix(), name+r.PathPrefix)
	} else {
		v.fail("want an ASCII host name, an IP address or a wildcard such as *.example.com, with no port or path, not %q", name)
	}
}

// destination checks that requests go to upstreams or are redirected.
func (v checker) destination(p Pool, redirect Redirect) {
	if redirect == (Redirect{}) {
		v.pool(p)
		if p.SendProxy != "" {
			v.at("send_proxy").fail("cannot be used with HTTP, whose clients share connections; upstreams get X-Forwarded-For")
		}
		return
	}
	if !reflect.ValueOf(p).IsZero() {
		v.at("redirect").fail("answers every request, so there can be no upstreams beside it")
	}
	_, err := parseRedirect(redirect)
	v.at("redirect.to").try(err)
	if !slices.Contains([]int{0, 301, 302, 303, 307, 308}, redirect.Status) {
		v.at("redirect.status").fail("want 301, 302, 303, 307 or 308, not %d", redirect.Status)
	}
}

func (v checker) rules(r HTTPRules) {
	notNegative(v.at("response_timeout"), r.ResponseTimeout)
	v.at("request_headers").headerChanges(r.RequestHeaders)
	v.at("response_headers").headerChanges(r.ResponseHeaders)
}

func (v checker) headerChanges(c HeaderChanges) {
	seen := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(c.Set)) {
		v, value := v.at("set").at(name), c.Set[name]
		v.try(checkHeaderName(name))
		unique(v, seen, http.CanonicalHeaderKey(name), name)
		switch {
		case !httpguts.ValidHeaderFieldValue(value):
			v.fail("the value %q has a control character", value)
		case strings.EqualFold(name, "Host") && !httpguts.ValidHostHeader(value):
			v.fail("%q is not a host", value)
		case foreignVariable.MatchString(value):
			v.fail("%q would be sent as it is: there are no variables but ${NAME} from the environment, and X-Forwarded-For, -Proto and -Host are set for you", value)
		}
	}
	for i, name := range c.Remove {
		v.item("remove", i).try(checkHeaderName(name))
	}
}

func checkHeaderName(name string) error {
	switch http.CanonicalHeaderKey(name) {
	case "Connection", "Content-Length", "Keep-Alive", "Te", "Transfer-Encoding", "Upgrade":
		return fmt.Errorf("%s belongs to the protocol, and is handled by the proxy", name)
	}
	if !httpguts.ValidHeaderFieldName(name) {
		return errors.New("is not the name of a header field")
	}
	return nil
}

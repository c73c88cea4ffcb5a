package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/web"
)

// A site is the HTTP side of a listener. Cores only read it.
type site struct {
	// server leads to nothing else of the plan, since connections keep it.
	server   *web.Server
	mux      *web.Mux   // nil if there are no routes
	fallback *httpRoute // takes what no route matches
}

// An httpRoute is what becomes of the requests that match it.
type httpRoute struct {
	name     string
	pool     *pool // with no redirect either, the answer is 404
	redirect *redirect
	strip    string // a prefix
	meters   []meter

	requestChanges, responseChanges headerChanges
	responseTimeout                 time.Duration
}

// serveHTTP makes l, whose pools have been made, an HTTP listener.
func (l *listener) serveHTTP(meterOf func(route string) []meter) {
	l.cost = 1 // its upstreams' connections have a budget of their own
	l.TrustedProxies = slices.Clone(l.TrustedProxies)
	if l.tls != nil && len(l.tls.NextProtos) == 0 {
		l.tls.NextProtos = []string{"h2", "http/1.1"}
	}
	l.site = &site{server: &web.Server{
		Handler: web.HandlerFunc(serveRequest), Done: finishRequest, Logger: l.proxy.log,
		HeadTimeout: l.HeadTimeout, BodyTimeout: l.BodyTimeout, IdleTimeout: l.IdleTimeout,
		MaxHeadBytes: int(l.MaxHeadSize), MaxBodyBytes: l.MaxBodySize,
	}}
	own := Route{HTTPRules: HTTPRules{Redirect: l.Redirect}}
	l.site.fallback = l.newRoute(own, meterOf(""))
	if len(l.Routes) > 0 {
		l.site.mux = new(web.Mux)
	}
	for _, r := range l.Routes {
		l.site.add(r, l.newRoute(r, meterOf(r.Name)))
	}
}

func (l *listener) newRoute(r Route, meters []meter) *httpRoute {
	route := &httpRoute{
		name: r.Name, pool: l.pools[r.Name], meters: meters, responseTimeout: cmp.Or(r.ResponseTimeout, l.ResponseTimeout),
		requestChanges:  inOrder(l.RequestHeaders, r.RequestHeaders),
		responseChanges: inOrder(l.ResponseHeaders, r.ResponseHeaders),
	}
	if r.StripPrefix {
		route.strip = r.prefix()
	}
	if r.Redirect != (Redirect{}) {
		route.redirect, _ = parseRedirect(r.Redirect)
		route.redirect.appends = route.redirect.appends || r.StripPrefix
	}
	return route
}

func (s *site) add(r Route, route *httpRoute) {
	prefix := (&url.URL{Path: r.prefix()}).EscapedPath()
	hosts := r.hosts()
	if len(hosts) == 0 {
		hosts = []string{""}
	}
	for _, host := range hosts {
		s.mux.Handle(host+prefix+"/", route)
		if prefix != "" {
			s.mux.Handle(host+prefix, route)
		}
	}
}

// Serve is how the Mux tells its choice.
func (route *httpRoute) Serve(_ *core.Task, _ web.ResponseWriter, r web.Request) error {
	r.Tag().(*request).route = route
	return nil
}

// A headerChange sets or removes one field.
type headerChange struct {
	name, value string
	remove      bool
}

type headerChanges []headerChange

func inOrder(all ...HeaderChanges) (changes headerChanges) {
	for _, c := range all {
		for _, name := range c.Remove {
			changes = append(changes, headerChange{name: name, remove: true})
		}
		for _, name := range slices.Sorted(maps.Keys(c.Set)) {
			changes = append(changes, headerChange{name: name, value: c.Set[name]})
		}
	}
	return changes
}

func (changes headerChanges) applyTo(h web.Header) {
	for _, c := range changes {
		if c.remove {
			h.Del(c.name)
		} else {
			h.Set(c.name, c.value)
		}
	}
}

// A redirect is a Redirect made ready to serve.
type redirect struct {
	Redirect
	// sameHost says that the request's host goes between scheme and port.
	sameHost     bool
	scheme, port string
	appends      bool // the request's target
}

func parseRedirect(config Redirect) (*redirect, error) {
	r := &redirect{Redirect: config}
	if r.To == "https" {
		r.To = "https://"
	}
	to, err := url.Parse(r.To)
	switch {
	case err != nil, strings.ContainsAny(r.To, " $"), to.Scheme == "" && !strings.HasPrefix(r.To, "/"), to.Opaque != "":
		return nil, fmt.Errorf("want https, a URL or a path, with no variables, not %q", config.To)
	case to.Scheme != "" && to.Hostname() == "" && (to.RequestURI() != "/" || to.Fragment != ""):
		return nil, fmt.Errorf("%q has a path but no host", config.To)
	case to.Scheme != "" && to.Hostname() == "":
		r.sameHost, r.scheme, r.port = true, to.Scheme, to.Host
	}
	r.appends = r.sameHost || to.Path == "" && to.RawQuery == "" && to.Fragment == ""
	return r, nil
}

var errNoHost = &web.Error{Status: http.StatusBadRequest, Cause: errors.New("the request names no host to redirect to")}

func (d *redirect) answer(w web.ResponseWriter, r web.Request) error {
	location := d.To
	if d.sameHost {
		host := r.Host()
		if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
			host = host[:colon]
		}
		if host == "" {
			return errNoHost
		}
		location = d.scheme + "://" + host + d.port
	}
	if d.appends {
		r.StripPrefix("") // which leaves a path, whatever the target's form
		// With two slashes, or a backslash, a path alone would name another host.
		location = strings.TrimSuffix(location, "/") + "/" + strings.TrimLeft(r.Target(), `/\*`)
	}
	status := http.StatusPermanentRedirect
	if r.Method() == http.MethodGet || r.Method() == http.MethodHead {
		status = http.StatusMovedPermanently
	}
	w.Header().Set("Location", location)
	w.SetStatus(cmp.Or(d.Status, status))
	return nil
}

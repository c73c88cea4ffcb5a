package web

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/percore/percore/core"
	"github.com/percore/percore/web/internal/field"
)

var (
	errNotFound   = &Error{Status: http.StatusNotFound}
	errNotAllowed = &Error{Status: http.StatusMethodNotAllowed}
)

// A Mux is a [Handler] that routes by method, host and [Request.Path]. The zero
// Mux has no routes, and none may be added once it serves.
//
// A pattern is "[METHOD ][HOST]/PATH", much as for [http.ServeMux]:
//
//	/about                 that path alone
//	/static/               that path and all beneath it
//	GET /users/{id}        any one segment, for PathValue; GET also takes HEAD
//	/files/{name...}       the rest of the path, for PathValue
//	/{$}                   the path / alone
//	example.com/           any path on that host, whatever its port and case
//	*.example.com/         the same on every host beneath that one
//
// The most exact host that has a match wins. Then, from the left, a literal
// segment wins over a wildcard, and that over a rest. A path that no pattern
// matches gets 404, or 405 if only the method is wrong.
type Mux struct {
	hosts map[string]*node // by lower-case name; ".example.com" for a wildcard
	root  node             // for any host
}

// A node holds the patterns that begin with the same segments.
type node struct {
	literal     map[string]*node
	wildcard    *node
	exact, rest []*route // that end here, or that take whatever follows
}

type route struct {
	pattern, method string
	segments        []string
	handler         Handler
}

// HandleFunc is [Mux.Handle] for a function.
func (m *Mux) HandleFunc(pattern string, handler func(t *core.Task, w ResponseWriter, r Request) error) {
	m.Handle(pattern, HandlerFunc(handler))
}

// Handle adds a route. It panics if the pattern is malformed, or matches the
// same requests as an earlier one.
func (m *Mux) Handle(pattern string, handler Handler) {
	fault := func(cause string) string { return fmt.Sprintf("percore: the pattern %q %s", pattern, cause) }
	r := &route{pattern: pattern, handler: handler}
	place := pattern
	if method, after, ok := strings.Cut(pattern, " "); ok && field.IsToken(method) {
		r.method, place = method, strings.TrimLeft(after, " ")
	}
	host, path, ok := strings.Cut(place, "/")
	if !ok || !field.IsHost(host) || len(hostName([]byte(host))) < len(strings.TrimSuffix(host, ".")) {
		panic(fault("is not [METHOD ][HOST]/PATH, with no port"))
	}
	r.segments = strings.Split(path, "/")
	routes := m.hostNode(host).place(r.segments)
	switch {
	case routes == nil:
		panic(fault("has a segment that is empty, a dot, or a misplaced wildcard"))
	case handler == nil:
		panic(fault("has no handler"))
	}
	for _, other := range *routes {
		if other.method == r.method {
			panic(fault(fmt.Sprintf("matches the same requests as %q", other.pattern)))
		}
	}
	*routes = append(*routes, r)
}

func (m *Mux) hostNode(host string) *node {
	if host == "" {
		return &m.root
	}
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	if strings.HasPrefix(host, "*.") {
		host = host[1:]
	}
	return child(&m.hosts, host)
}

func child(nodes *map[string]*node, name string) *node {
	if *nodes == nil {
		*nodes = map[string]*node{}
	}
	if (*nodes)[name] == nil {
		(*nodes)[name] = new(node)
	}
	return (*nodes)[name]
}

// place returns the list for a pattern with these segments, or nil if they are wrong.
func (n *node) place(segments []string) *[]*route {
	for i, segment := range segments {
		last := i == len(segments)-1
		name, wild := wildcardName(segment)
		switch {
		case last && (segment == "" || wild && strings.HasSuffix(name, "...")):
			return &n.rest
		case last && segment == "{$}":
			n = child(&n.literal, "")
		case wild && name != "" && !strings.ContainsAny(name, "{}.$"):
			if n.wildcard == nil {
				n.wildcard = new(node)
			}
			n = n.wildcard
		case segment == "" || segment == "." || segment == ".." || strings.ContainsAny(segment, "{}"):
			return nil
		default:
			n = child(&n.literal, string(unescape([]byte(segment))))
		}
	}
	return &n.exact
}

func wildcardName(segment string) (name string, ok bool) {
	name, opened := strings.CutPrefix(segment, "{")
	name, closed := strings.CutSuffix(name, "}")
	return name, opened && closed
}

// Serve implements [Handler].
func (m *Mux) Serve(t *core.Task, w ResponseWriter, r Request) error {
	req := r.message()
	s := search{method: req.method}
	req.route = s.inMux(m, req)
	switch {
	case req.route != nil:
		return req.route.handler.Serve(t, w, r)
	case len(s.allowed) == 0:
		return errNotFound
	}
	slices.Sort(s.allowed)
	w.Header().Set("Allow", strings.Join(slices.Compact(s.allowed), ", "))
	return errNotAllowed
}

// A search looks for the route of a request.
type search struct {
	method  string
	allowed []string // the methods of routes that match but for that
}

func (s *search) inMux(m *Mux, req *message) *route {
	path := req.cleanPath()
	if path[0] != '/' {
		return nil
	}
	var buf [256]byte
	if name := hostName(req.host()); len(m.hosts) > 0 && len(name) <= len(buf) {
		for i, c := range name {
			buf[i] = field.Lower(c)
		}
		for name = buf[:len(name)]; len(name) > 0; name = parentDomain(name) {
			if r := s.in(m.hosts[string(name)], path); r != nil {
				return r
			}
		}
	}
	return s.in(&m.root, path)
}

// hostName returns a Host field's value without its port and final dot.
func hostName(host []byte) []byte {
	if colon := bytes.LastIndexByte(host, ':'); colon > bytes.LastIndexByte(host, ']') {
		host = host[:colon]
	}
	return bytes.TrimSuffix(host, []byte{'.'})
}

// parentDomain returns name from its next dot on, or nothing.
func parentDomain(name []byte) []byte {
	if dot := bytes.IndexByte(name[1:], '.'); dot >= 0 {
		return name[1+dot:]
	}
	return nil
}

// in searches beneath n for path, which is empty or begins with a slash.
func (s *search) in(n *node, path []byte) *route {
	switch {
	case n == nil:
		return nil
	case len(path) == 0:
		return s.among(n.exact)
	}
	end := len(path)
	if slash := bytes.IndexByte(path[1:], '/'); slash >= 0 {
		end = 1 + slash
	}
	r := s.in(n.literal[string(path[1:end])], path[end:])
	if r == nil && end > 1 {
		r = s.in(n.wildcard, path[end:])
	}
	if r == nil {
		r = s.among(n.rest)
	}
	return r
}

func (s *search) among(routes []*route) (best *route) {
	for _, r := range routes {
		switch {
		case r.method == s.method:
			return r
		case r.method == http.MethodGet && s.method == http.MethodHead, r.method == "" && best == nil:
			best = r
		}
	}
	if best != nil {
		return best
	}
	for _, r := range routes {
		s.allowed = append(s.allowed, r.method)
		if r.method == http.MethodGet {
			s.allowed = append(s.allowed, http.MethodHead)
		}
	}
	return nil
}

// PathValue returns what the wildcard of that name matched in the [Mux] pattern
// that chose the handler, or "". It is "" too once the target has been changed.
func (r Request) PathValue(name string) string {
	for have, value := range r.message().pathValues {
		if have == name {
			return string(value)
		}
	}
	return ""
}

// pathValues yields the name and match of each wildcard of m's route.
func (m *message) pathValues(yield func(name string, value []byte) bool) {
	if m.route == nil {
		return
	}
	rest := m.cleanPath()[1:]
	for _, segment := range m.route.segments {
		value, after, _ := bytes.Cut(rest, []byte{'/'})
		name, wild := wildcardName(segment)
		name, takesRest := strings.CutSuffix(name, "...")
		if takesRest {
			value = rest
		}
		if wild && name != "$" && !yield(name, value) {
			return
		}
		rest = after
	}
}

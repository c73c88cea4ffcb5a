package h1

import (
	"bytes"
	"net/http"

	"github.com/percore/percore/web/internal/field"
)

// ParseRequest reads a head that a Scanner has found. Its fields go to l, which
// is empty, and what h refers to lies in l's memory.
func (h *Head) ParseRequest(head []byte, l *field.List) error {
	*h = Head{}
	line, rest, err := split(head, l)
	if err != nil {
		return err
	}
	first, last := field.TokenLen(line), bytes.LastIndexByte(line, ' ')
	if first == 0 || last <= first || line[first] != ' ' {
		return errNotHTTP
	}
	if err := h.parseVersion(line[last+1:]); err != nil {
		return err
	}
	h.Method, h.Target = line[:first:first], line[first+1:last:last]
	if err := parseFields(rest, l); err != nil {
		return err
	}
	c, err := h.interpret(l)
	switch {
	case err != nil:
		return err
	case c.lengths > 1:
		return malformed("there are two Content-Length fields")
	case c.hosts > 1 || c.hosts == 0 && !h.Old:
		return malformed("there is not exactly one Host field")
	case c.chunked:
		h.Length = Chunked
	default:
		h.Length = max(h.Stated, 0)
	}
	h.Continue = h.Continue && h.Length != 0
	return h.checkTarget(l)
}

func (h *Head) checkTarget(l *field.List) error {
	host := l.First(field.Host)
	authority, _, absolute := SplitAbsolute(h.Target)
	switch {
	case host != nil && !field.IsHost(host.Value):
		return malformed("the Host field is not a host")
	case len(h.Target) == 0 || hasAny(h.Target, " \t#"):
		return malformed("the target is empty, or has a space or a fragment")
	case string(h.Method) == http.MethodConnect:
		if !field.IsHost(h.Target) || h.Length != 0 {
			return malformed("CONNECT takes a host and port, and no body")
		}
	case h.Target[0] == '/', string(h.Target) == "*" && string(h.Method) == http.MethodOptions:
	case !absolute || len(authority) == 0 || !field.IsHost(authority):
		return malformed("the target is neither a path nor an HTTP URL")
	case host == nil:
		field.Add(l, "Host", authority)
	case !field.EqualFold(host.Value, authority):
		return malformed("the target and the Host field name different hosts")
	}
	return nil
}

// hasAny is bytes.ContainsAny for a few ASCII characters, and much faster.
func hasAny(p []byte, chars string) bool {
	for i := range len(chars) {
		if bytes.IndexByte(p, chars[i]) >= 0 {
			return true
		}
	}
	return false
}

// SplitAbsolute cuts a target such as http://host/path?query before and after
// its host. Of any other target it returns all as the rest.
func SplitAbsolute(target []byte) (authority, rest []byte, absolute bool) {
	if len(target) == 0 || target[0] == '/' {
		return nil, target, false
	}
	scheme, after, found := bytes.Cut(target, []byte("://"))
	if !found || !field.EqualFold(scheme, "http") && !field.EqualFold(scheme, "https") {
		return nil, target, false
	}
	if end := bytes.IndexAny(after, "/?"); end >= 0 {
		return after[:end], after[end:], true
	}
	return after, nil, true
}

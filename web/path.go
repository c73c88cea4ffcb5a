package web

import (
	"bytes"
	"net/url"
	"strings"

	"github.com/percore/percore/web/internal/field"
	"github.com/percore/percore/web/internal/h1"
)

// splitTarget returns the path of m's target as it was sent, and the query with
// its question mark.
func (m *message) splitTarget() (path, query []byte) {
	_, path, _ = h1.SplitAbsolute(m.target)
	if i := bytes.IndexByte(path, '?'); i >= 0 {
		return path[:i], path[i:]
	}
	return path, nil
}

// cleanPath returns the path of m's target as a server will understand it:
// unescaped, and then without empty segments and dot segments.
func (m *message) cleanPath() []byte {
	if m.path != nil {
		return m.path
	}
	m.path, _ = m.splitTarget()
	switch {
	case len(m.path) == 0:
		m.path = field.Keep(&m.header, "/")
	case m.path[0] == '/' && !isClean(m.path):
		m.path = removeDots(unescape(field.Keep(&m.header, m.path)))
	}
	return m.path
}

func isClean(path []byte) bool {
	if bytes.IndexByte(path, '%') >= 0 {
		return false
	}
	for len(path) > 1 { // it begins with a slash
		if path[1] == '/' || path[1] == '.' {
			return false
		}
		next := bytes.IndexByte(path[1:], '/')
		if next < 0 {
			break
		}
		path = path[1+next:]
	}
	return true
}

// unescape decodes p in place. A percent sign that begins no escape stays.
func unescape(p []byte) []byte {
	out := p[:0]
	for i := 0; i < len(p); i++ {
		c := p[i]
		if c == '%' && i+2 < len(p) {
			high, ok1 := h1.HexDigit(p[i+1])
			low, ok2 := h1.HexDigit(p[i+2])
			if ok1 && ok2 {
				c = high<<4 | low
				i += 2
			}
		}
		out = append(out, c)
	}
	return out
}

// removeDots resolves, in place, the segments of a path that begins with a slash.
func removeDots(path []byte) []byte {
	out := path[:1] // ends with a slash, until the last segment
	for rest, more := path[1:], true; more; {
		var segment []byte
		segment, rest, more = bytes.Cut(rest, []byte{'/'})
		switch string(segment) {
		case "", ".":
		case "..":
			out = out[:bytes.LastIndexByte(out[:max(len(out)-1, 1)], '/')+1]
		default:
			out = append(out, segment...)
			if more {
				out = append(out, '/')
			}
		}
	}
	return out
}

// underPrefix reports whether path is prefix, which has no final slash, or lies beneath it.
func underPrefix(path []byte, prefix string) bool {
	return len(path) >= len(prefix) && string(path[:len(prefix)]) == prefix && (len(path) == len(prefix) || path[len(prefix)] == '/')
}

// StripPrefix removes whole segments from the start of the target's path, and
// reports whether [Request.Path] began with them. With "/api" or "/api/",
// /api/users?id=1 becomes /users?id=1, /api becomes /, and /apiary stays.
func (r Request) StripPrefix(prefix string) bool {
	m := r.message()
	prefix = strings.TrimSuffix(prefix, "/")
	clean := m.cleanPath()
	if !underPrefix(clean, prefix) {
		return false
	}
	rest := clean[len(prefix):]
	sent, query := m.splitTarget()
	if underPrefix(sent, prefix) && !hasDots(m, sent) {
		rest = sent[len(prefix):] // with its escapes as they were
	} else {
		rest = []byte((&url.URL{Path: string(rest)}).EscapedPath())
	}
	if len(rest) == 0 {
		rest = field.Keep(&m.header, "/")
	}
	m.target, m.path, m.route = field.Join(&m.header, rest, "", query), nil, nil
	return true
}

// hasDots reports whether a path, once unescaped, has a dot segment.
func hasDots(m *message, sent []byte) bool {
	if isClean(sent) {
		return false
	}
	for segment := range bytes.SplitSeq(unescape(field.Keep(&m.header, sent)), []byte{'/'}) {
		if string(segment) == "." || string(segment) == ".." {
			return true
		}
	}
	return false
}

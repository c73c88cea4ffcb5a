package h2

import (
	"net/http"
	"strings"

	"golang.org/x/net/http2/hpack"

	"github.com/percore/percore/web/internal/field"
)

// A Head is a decoded field block, in the form that HTTP/1.1 would give it: the
// authority is the one Host field, and cookies are joined in one field.
type Head struct {
	Method, Scheme, Path string // of a request; a CONNECT has only the method
	Status               int    // of a response
	// Length is the value of content-length, or -1.
	Length int64
	// TooLarge says that a request is over the size limit, and is to be refused.
	// Any part of it may then be missing.
	TooLarge bool
	// Fields may be exchanged for another list, to keep them without a copy.
	Fields field.List

	kind     blockKind
	room     int    // what is left of the size limit
	fault    string // why it is malformed
	seen     pseudo
	regular  bool // a field that is not a pseudo-header has come
	hasHost  bool
	cookieAt int    // the place of the cookie field, or -1
	cookies  []byte // all of them, once there are two
}

type blockKind uint8

const (
	request blockKind = iota
	response
	trailers
)

type pseudo uint8

const (
	pseudoMethod pseudo = 1 << iota
	pseudoScheme
	pseudoAuthority
	pseudoPath
	pseudoStatus
)

// fieldOverhead is what a field counts for beyond its name and value.
const fieldOverhead = 32

var nameBytes = func() (valid [256]bool) {
	for c := range valid {
		valid[c] = field.IsToken([]byte{byte(c)}) && field.Lower(byte(c)) == byte(c)
	}
	return valid
}()

func (h *Head) begin(kind blockKind, limit int) {
	h.Fields.Reset()
	*h = Head{Length: -1, Fields: h.Fields, kind: kind, room: limit, cookieAt: -1, cookies: h.cookies[:0]}
}

// add takes a field from the decoder. After a fault or the limit it does no work,
// however large the fields that a few bytes refer to.
func (h *Head) add(f hpack.HeaderField) {
	if h.fault != "" || h.TooLarge {
		return
	}
	if f.Sensitive && mayIndex(f) {
		h.Fields.Sensitive = true
	}
	h.room -= len(f.Name) + len(f.Value) + fieldOverhead
	switch {
	case h.room < 0 || len(h.Fields.Fields) == field.MaxFields:
		h.TooLarge = true
	case f.IsPseudo():
		h.fault = h.addPseudo(f.Name, f.Value)
	default:
		h.regular = true
		h.fault = h.addRegular(f.Name, f.Value)
	}
}

func (h *Head) addPseudo(name, value string) (fault string) {
	var which pseudo
	belongs, valid := request, false
	switch name {
	case ":method":
		which, valid = pseudoMethod, field.IsToken(value)
		h.Method = value
	case ":scheme":
		which, valid = pseudoScheme, isScheme(value)
		h.Scheme = value
	case ":path":
		which, valid = pseudoPath, isPath(value)
		h.Path = value
	case ":authority":
		which, valid = pseudoAuthority, value != "" && field.IsHost(value)
		h.append("host", value, field.Host)
	case ":status":
		status, ok := field.ParseLength(value)
		belongs = response
		which, valid = pseudoStatus, ok && len(value) == 3 && status >= 100 && status != http.StatusSwitchingProtocols
		h.Status = int(status)
	}
	switch {
	case which == 0 || h.kind != belongs:
		return "a pseudo-header is unknown or out of place"
	case h.regular || h.seen&which != 0:
		return "a pseudo-header is repeated or follows a field"
	case !valid:
		return "a pseudo-header has a wrong value"
	}
	h.seen |= which
	return ""
}

func (h *Head) addRegular(name, value string) (fault string) {
	if !isName(name) {
		return "a field's name is not a token in lower case"
	}
	if len(field.Trim(value)) != len(value) || field.ValueLen([]byte(value)) != len(value) {
		return "a field's value has a control character, or space at an end"
	}
	kind := field.KindOf(name)
	switch {
	case forbidden(kind, name), kind == field.TE && (h.kind != request || !field.EqualFold(value, "trailers")):
		return "a field belongs to an HTTP/1.1 connection"
	case h.kind == trailers && (kind == field.ContentLength || kind == field.Host):
		return "the trailers have a field that belongs in the head"
	case kind == field.ContentLength:
		length, ok := field.ParseLength(value)
		if !ok || h.Length >= 0 {
			return "content-length is not one number"
		}
		h.Length = length
	case kind == field.Host && h.kind == request:
		return h.addHost(value)
	case name == "cookie" && h.cookieAt >= 0:
		if len(h.cookies) == 0 {
			h.cookies = append(h.cookies, h.Fields.Fields[h.cookieAt].Value...)
		}
		h.cookies = append(append(h.cookies, "; "...), value...)
		return ""
	case name == "cookie":
		h.cookieAt = len(h.Fields.Fields)
	}
	h.append(name, value, kind)
	return ""
}

// forbidden reports whether a field is one of those that HTTP/2 does without.
func forbidden[T field.Text](kind field.Kind, name T) bool {
	if kind == field.OtherHop {
		return field.EqualFold(name, "keep-alive") || field.EqualFold(name, "proxy-connection")
	}
	return kind.HopByHop() && kind != field.TE
}

func (h *Head) append(name, value string, kind field.Kind) {
	l := &h.Fields
	l.Fields = append(l.Fields, field.Field{Name: field.Keep(l, name), Value: field.Keep(l, value), Kind: kind, Hop: kind.HopByHop()})
}

func (h *Head) addHost(value string) (fault string) {
	switch {
	case h.hasHost || !field.IsHost(value):
		return "the host field is not one host"
	case h.seen&pseudoAuthority == 0:
		h.append("host", value, field.Host)
	case !field.EqualFold(withoutDefaultPort(value, h.Scheme), withoutDefaultPort(h.Fields.Fields[0].Value, h.Scheme)):
		return "the host field and :authority name different hosts"
	}
	h.hasHost = true
	return ""
}

func withoutDefaultPort[T field.Text](host T, scheme string) T {
	port := ":80"
	if strings.EqualFold(scheme, "https") {
		port = ":443"
	}
	if n := len(host) - len(port); n >= 0 && string(host[n:]) == port {
		return host[:n]
	}
	return host
}

// finish checks what only the whole block can tell.
func (h *Head) finish() {
	if h.fault != "" || h.TooLarge {
		return
	}
	if len(h.cookies) > 0 {
		h.Fields.Fields[h.cookieAt].Value = field.Keep(&h.Fields, field.Trim(h.cookies))
	}
	const usual = pseudoMethod | pseudoScheme | pseudoPath
	switch {
	case h.kind == trailers:
	case h.kind == response:
		if h.seen != pseudoStatus {
			h.fault = "a response has no :status"
		}
	case h.Method == http.MethodConnect:
		if h.seen != pseudoMethod|pseudoAuthority {
			h.fault = "CONNECT takes an authority alone"
		}
	case h.seen&usual != usual:
		h.fault = "a request lacks a pseudo-header"
	case h.Path == "*" && h.Method != http.MethodOptions:
		h.fault = "only OPTIONS takes the path *"
	}
}

func isName(name string) bool {
	for i := range len(name) {
		if !nameBytes[name[i]] {
			return false
		}
	}
	return name != ""
}

func isScheme(scheme string) bool {
	for i := range len(scheme) {
		c := scheme[i]
		if field.Lower(c)-'a' >= 26 && (i == 0 || c-'0' > 9 && c != '+' && c != '-' && c != '.') {
			return false
		}
	}
	return scheme != ""
}

// isPath refuses what would read as another target in a request line.
func isPath(path string) bool {
	for i := range len(path) {
		if c := path[i]; c <= ' ' || c == 0x7f || c == '#' {
			return false
		}
	}
	return strings.HasPrefix(path, "/") || path == "*"
}

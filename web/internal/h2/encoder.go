package h2

import (
	"bytes"
	"hash/crc32"
	"slices"
	"strings"

	"golang.org/x/net/http2/hpack"

	"github.com/percore/percore/web/internal/field"
)

// An encoder compresses fields (RFC 7541). It differs from hpack.Encoder, which
// takes strings, keeps two maps and indexes every field, in three ways that a
// proxy needs. It allocates only when the table changes. It indexes a value only
// when it sees it again, so lengths and identifiers evict nothing. And it indexes
// only known names that hold no secrets, because the requests of many clients
// share a table, and one could otherwise probe it for the values of another.
//
// It remembers the newest entries of the peer's table, which are sure to be there.
type encoder struct {
	entries []tableEntry // the oldest first
	size    int

	// seen is a ring of hashes of the latest literals. In a hash table, two fields
	// that come in every block could keep each other out for good.
	seen     [64]uint16
	nextSeen int

	sensitive bool // no field of this block may be indexed

	capacity int // of the peer's table
	smallest int // capacity since the last block, or -1 if it has not changed
}

type tableEntry struct {
	name  *knownName
	value string
}

func (t tableEntry) size() int { return len(t.name.text) + len(t.value) + fieldOverhead }

const (
	staticEntries = 61
	maxEntries    = 32
	maxRemembered = 2048 // bytes of entries
	maxIndexed    = 256  // bytes of one value
)

// A knownName is in the static table, or is worth indexing, or both.
type knownName struct {
	text    string
	static  int // its index in the static table, or zero
	indexed bool
}

var (
	nameAuthority = &knownName{":authority", 1, true}
	nameMethod    = &knownName{":method", 2, true}
	namePath      = &knownName{":path", 4, true}
	nameScheme    = &knownName{":scheme", 6, true}
	nameStatus    = &knownName{":status", 8, true}
	nameLength    = &knownName{"content-length", 28, true}
	nameTE        = &knownName{"te", 0, true}
)

// knownNames holds the other names by their length.
var knownNames = func() (byLength [32][]*knownName) {
	for _, n := range []knownName{
		{"content-type", 31, true}, {"date", 33, true}, {"server", 54, true}, {"user-agent", 58, true},
		{"accept", 19, true}, {"accept-charset", 15, true}, {"accept-encoding", 16, true},
		{"accept-language", 17, true}, {"accept-ranges", 18, true}, {"access-control-allow-origin", 20, true},
		{"allow", 22, true}, {"cache-control", 24, true}, {"content-encoding", 26, true},
		{"content-language", 27, true}, {"expect", 35, true}, {"strict-transport-security", 56, true},
		{"vary", 59, true}, {"via", 60, true},

		{"grpc-status", 0, true}, {"grpc-encoding", 0, true}, {"grpc-accept-encoding", 0, true},
		{"grpc-message", 0, false}, {"grpc-timeout", 0, false},
		{"x-forwarded-for", 0, true}, {"x-forwarded-proto", 0, true}, {"x-forwarded-host", 0, true},
		{"x-content-type-options", 0, true}, {"x-frame-options", 0, true}, {"referrer-policy", 0, true},
		{"alt-svc", 0, true}, {"trailer", 0, true}, {"priority", 0, true},

		{"age", 21, false}, {"authorization", 23, false}, {"content-disposition", 25, false},
		{"content-location", 29, false}, {"content-range", 30, false}, {"cookie", 32, false},
		{"etag", 34, false}, {"expires", 36, false}, {"if-match", 39, false}, {"if-modified-since", 40, false},
		{"if-none-match", 41, false}, {"if-range", 42, false}, {"last-modified", 44, false}, {"link", 45, false},
		{"location", 46, false}, {"range", 50, false}, {"referer", 51, false}, {"retry-after", 53, false},
		{"set-cookie", 55, false}, {"www-authenticate", 61, false},
	} {
		byLength[len(n.text)] = append(byLength[len(n.text)], &n)
	}
	return byLength
}()

func lookUpName(name []byte) *knownName {
	if len(name) >= len(knownNames) {
		return nil
	}
	for _, n := range knownNames[len(name)] {
		if name[0]|0x20 == n.text[0] && (string(name) == n.text || field.EqualFold(name, n.text)) {
			return n
		}
	}
	return nil
}

// mayIndex reports whether an encoder could index f if it were passed on.
func mayIndex(f hpack.HeaderField) bool {
	switch f.Name {
	case namePath.text:
		return !strings.Contains(f.Value, "?")
	case "host", nameLength.text, nameTE.text:
		return true
	}
	n := lookUpName([]byte(f.Name))
	return f.IsPseudo() || n != nil && (n.indexed || f.Value == "")
}

// The first byte of each representation.
const (
	markIndexed   = 0x80
	markInserted  = 0x40
	markTableSize = 0x20
	markNever     = 0x10
	markLiteral   = 0x00
	markHuffman   = 0x80
)

func (e *encoder) init() { e.capacity, e.smallest = tableSize, -1 }

// limit takes the peer's SETTINGS_HEADER_TABLE_SIZE.
func (e *encoder) limit(size int) {
	size = min(size, tableSize)
	if size == e.capacity {
		return
	}
	e.capacity = size
	if e.smallest < 0 || size < e.smallest {
		e.smallest = size
	}
	e.forget()
}

func (e *encoder) forget() {
	n := 0
	for len(e.entries)-n > maxEntries || e.size > min(e.capacity, maxRemembered) {
		e.size -= e.entries[n].size()
		n++
	}
	e.entries = e.entries[:copy(e.entries, e.entries[n:])]
}

// begin starts a block with the changes to the table's size.
func (e *encoder) begin(out []byte, sensitive bool) []byte {
	e.sensitive = sensitive
	if e.smallest < 0 {
		return out
	}
	if e.smallest < e.capacity {
		out = appendNumber(out, markTableSize, 5, e.smallest)
	}
	e.smallest = -1
	return appendNumber(out, markTableSize, 5, e.capacity)
}

// field appends a field whose name is in any case. Since a field's sender may
// have forbidden indexing, whatever we would not index goes on as never to be.
func (e *encoder) field(out, name, value []byte) []byte {
	n := lookUpName(name)
	switch {
	case n == nil:
		out = appendNumber(append(out, markNever), 0, 7, len(name))
		for _, c := range name {
			out = append(out, field.Lower(c))
		}
		return appendText(out, value)
	case n.indexed || len(value) == 0:
		return e.known(out, n, value)
	}
	return appendText(appendName(out, markNever, 4, n), value)
}

// static appends a field that is whole in the static table, at index.
func (e *encoder) static(out []byte, index byte, n *knownName, value string) []byte {
	if e.sensitive {
		return e.known(out, n, []byte(value))
	}
	return append(out, index)
}

func (e *encoder) known(out []byte, n *knownName, value []byte) []byte {
	if e.sensitive {
		return appendText(appendName(out, markNever, 4, n), value)
	}
	for i := len(e.entries) - 1; i >= 0; i-- {
		if t := &e.entries[i]; t.name == n && t.value == string(value) {
			return append(out, markIndexed|byte(staticEntries+len(e.entries)-i))
		}
	}
	if n == namePath && bytes.IndexByte(value, '?') >= 0 {
		return appendText(appendName(out, markNever, 4, n), value)
	}
	start := len(out)
	out = appendText(appendName(out, markLiteral, 4, n), value)
	if len(value) > maxIndexed || len(n.text)+len(value)+fieldOverhead > e.capacity || !e.seenBefore(out[start:]) {
		return out
	}
	t := tableEntry{n, string(value)}
	e.entries = append(e.entries, t)
	e.size += t.size()
	e.forget()
	out = appendName(out[:start], markInserted, 6, n)
	if length := int(hpack.HuffmanEncodeLength(t.value)); length < len(t.value) {
		return hpack.AppendHuffmanString(appendNumber(out, markHuffman, 7, length), t.value)
	}
	return appendText(out, t.value)
}

func (e *encoder) seenBefore(literal []byte) bool {
	hash := uint16(crc32.ChecksumIEEE(literal))
	if slices.Contains(e.seen[:], hash) {
		return true
	}
	e.seen[e.nextSeen] = hash
	e.nextSeen = (e.nextSeen + 1) % len(e.seen)
	return false
}

func appendName(out []byte, mark byte, bits int, n *knownName) []byte {
	out = appendNumber(out, mark, bits, n.static)
	if n.static == 0 {
		out = appendText(out, n.text)
	}
	return out
}

func appendText[T field.Text](out []byte, text T) []byte {
	return append(appendNumber(out, 0, 7, len(text)), text...)
}

// appendNumber appends n, beginning in the low bits of a byte that holds mark.
func appendNumber(out []byte, mark byte, bits, n int) []byte {
	most := 1<<bits - 1
	if n < most {
		return append(out, mark|byte(n))
	}
	out = append(out, mark|byte(most))
	for n -= most; n >= 0x80; n >>= 7 {
		out = append(out, 0x80|byte(n))
	}
	return append(out, byte(n))
}

package web

import (
	"fmt"
	"iter"

	"golang.org/x/net/http/httpguts"

	"github.com/percore/percore/web/internal/field"
)

const usedLate = "percore: a request, response or header of package web was used after its end: keep copies of what you need"

// A Header is the header or trailer fields of a message, in their order and
// with their case. Names are compared without regard to case.
//
// The framing of a message is never taken from its fields, and those that a peer
// meant for its own connection, though they can be read, are never sent on.
type Header struct {
	list  *field.List
	epoch uint32
}

func headerOf(l *field.List) Header { return Header{l, l.Epoch} }

func (h Header) read() *field.List {
	if h.list == nil || h.list.Epoch != h.epoch {
		panic(usedLate)
	}
	return h.list
}

func (h Header) change() *field.List {
	l := h.read()
	if l.Frozen {
		panic("percore: a header was changed after its message had begun: set it before the first Write")
	}
	return l
}

func (h Header) value(name string) []byte {
	l := h.read()
	if i := l.Index(name); i >= 0 {
		return l.Fields[i].Value
	}
	return nil
}

// Has reports whether there is a field with that name.
func (h Header) Has(name string) bool { return h.read().Index(name) >= 0 }

// Get returns the value of the first field with that name, or "".
func (h Header) Get(name string) string { return string(h.value(name)) }

// AppendValue appends to p what Get would return.
func (h Header) AppendValue(p []byte, name string) []byte { return append(p, h.value(name)...) }

// Values returns the values of all fields with that name.
func (h Header) Values(name string) (values []string) {
	for _, f := range h.read().Fields {
		if field.EqualFold(f.Name, name) {
			values = append(values, string(f.Value))
		}
	}
	return values
}

// All yields each field's name and value. The loop must not change h.
func (h Header) All() iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for i := 0; i < len(h.read().Fields); i++ {
			if f := h.list.Fields[i]; !yield(string(f.Name), string(f.Value)) {
				return
			}
		}
	}
}

// Add appends a field. Each control character in value becomes a space, so that
// no value can start a new line. Add panics if name is not a valid name.
func (h Header) Add(name, value string) {
	l := h.change()
	checkName(name)
	addField(l, name, value)
}

// Set is like Add, but replaces all fields with that name, in the place of the first.
func (h Header) Set(name, value string) {
	l := h.change()
	first := l.Index(name)
	h.Del(name)
	h.Add(name, value)
	if first >= 0 {
		added := l.Fields[len(l.Fields)-1]
		copy(l.Fields[first+1:], l.Fields[first:])
		l.Fields[first] = added
	}
}

// Del removes all fields with that name.
func (h Header) Del(name string) {
	h.change().Remove(func(f *field.Field) bool { return field.EqualFold(f.Name, name) })
}

func checkName(name string) {
	if !httpguts.ValidHeaderFieldName(name) {
		panic(fmt.Sprintf("percore: %q is not a valid name for a header field", name))
	}
}

// addField appends a field whose name is valid, and makes its value so.
func addField(l *field.List, name, value string) {
	field.Add(l, name, value)
	added := &l.Fields[len(l.Fields)-1]
	for rest := added.Value[field.ValueLen(added.Value):]; len(rest) > 0; rest = rest[field.ValueLen(rest):] {
		rest[0] = ' '
	}
	added.Value = field.Trim(added.Value)
}

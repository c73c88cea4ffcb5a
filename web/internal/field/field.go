// Package field holds the header and trailer fields of a message, for every
// version of HTTP: in their order, with their case, and in memory that is reused.
package field

import "slices"

// MaxFields is the most fields that a peer may put in one list.
const MaxFields = 1000

// maxKept bounds the memory that a List keeps for its next message.
const maxKept = 16 << 10

// Text is either form of a name or value.
type Text interface{ ~string | ~[]byte }

// A Field is one name and value. Both lie in the memory of their List.
type Field struct {
	Name, Value []byte
	Kind        Kind
	// Hop says that a peer sent the field for its own connection only, so that
	// it is never sent on.
	Hop bool
}

// A List is an ordered list of fields. The zero List is empty.
type List struct {
	Fields []Field
	// Epoch counts the calls of Reset, which exposes a stale reference.
	Epoch uint32
	// Frozen says that the fields are on their way and may not change.
	Frozen bool
	// Sensitive says that the sender forbade compressing a field that otherwise would be.
	Sensitive bool

	mem []byte
}

// Reset empties l. All that it has handed out becomes invalid.
func (l *List) Reset() {
	if cap(l.mem) > maxKept {
		l.Fields, l.mem = nil, nil
	}
	l.Fields, l.mem, l.Frozen, l.Sensitive = l.Fields[:0], l.mem[:0], false, false
	l.Epoch++
}

// Keep returns a copy of text that lasts until l is reset.
func Keep[T Text](l *List, text T) []byte {
	start := len(l.mem)
	l.mem = append(l.mem, text...)
	return slices.Clip(l.mem[start:])
}

// Join is like Keep, for two texts with a separator between them.
func Join[A, B Text](l *List, first A, separator string, second B) []byte {
	start := len(l.mem)
	l.mem = append(append(append(l.mem, first...), separator...), second...)
	return slices.Clip(l.mem[start:])
}

// Add appends a copy of a field, whose name and value are valid.
func Add[N, V Text](l *List, name N, value V) {
	kept := Keep(l, name)
	l.Fields = append(l.Fields, Field{Name: kept, Value: Keep(l, value), Kind: KindOf(kept)})
}

// First returns the first field of a kind, or nil. Changing l invalidates it.
func (l *List) First(kind Kind) *Field {
	for i := range l.Fields {
		if l.Fields[i].Kind == kind {
			return &l.Fields[i]
		}
	}
	return nil
}

// Index returns the place of the first field with that name, or -1.
func (l *List) Index(name string) int {
	for i := range l.Fields {
		if EqualFold(l.Fields[i].Name, name) {
			return i
		}
	}
	return -1
}

// Remove deletes the fields for which unwanted is true.
func (l *List) Remove(unwanted func(*Field) bool) {
	kept := 0
	for i := range l.Fields {
		if unwanted(&l.Fields[i]) {
			continue
		}
		if kept != i {
			l.Fields[kept] = l.Fields[i]
		}
		kept++
	}
	l.Fields = l.Fields[:kept]
}

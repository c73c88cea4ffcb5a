package strictyaml

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/percore/percore/internal/spelling"
)

// A rule says how a field is read. The items of a list share the list's.
type rule struct {
	key   string
	index []int // of the field in its struct
	words string
	span  spelling.Range
	split bool
}

// A layout holds the rules of a struct's fields.
type layout struct {
	keys    []string        // in order
	rules   map[string]rule // by folded key
	main    string          // the key that a single value stands for, if any
	implied []int           // the index of the field that a mapping turns on, if any
}

func (d *Document) layoutOf(t reflect.Type) *layout {
	if l := d.layouts[t]; l != nil {
		return l
	}
	l := &layout{rules: map[string]rule{}}
	for _, f := range reflect.VisibleFields(t) {
		if tag := f.Tag.Get("config"); tag != "" {
			l.add(f, strings.Split(tag, ","))
		}
	}
	slices.Sort(l.keys)
	d.layouts[t] = l
	return l
}

func (l *layout) add(f reflect.StructField, tag []string) {
	r := rule{key: tag[0], index: f.Index, words: f.Tag.Get("words")}
	for _, option := range tag[1:] {
		switch option {
		case "zero":
			r.span = spelling.OrZero
		case "limit":
			r.span = spelling.Limit
		case "never":
			r.span = spelling.OrNever
		case "split":
			r.split = true
		case "implied":
			l.implied = f.Index
		case "main":
			l.main = r.key
		default:
			panic(fmt.Sprintf("strictyaml: field %s has the unknown option %q", f.Name, option))
		}
	}
	l.keys = append(l.keys, r.key)
	l.rules[spelling.Fold(r.key)] = r
	for alias := range strings.FieldsSeq(f.Tag.Get("also")) {
		l.rules[spelling.Fold(alias)] = r
	}
}

// find returns the rule for key, in any spelling, singular or plural.
func (l *layout) find(key string) (rule, bool) {
	folded := spelling.Fold(key)
	for _, form := range []string{folded, folded + "s", strings.TrimSuffix(folded, "s")} {
		if r, ok := l.rules[form]; ok {
			return r, true
		}
	}
	return rule{}, false
}

// advise says what to write in place of an unknown key.
func (l *layout) advise(key string) string {
	outer, inner, dotted := strings.Cut(key, ".")
	if r, ok := l.find(outer); ok && dotted {
		return fmt.Sprintf("put %.60q on a line of its own, indented under %q", inner, r.key)
	}
	if _, ok := l.find("http"); ok && slices.Contains([]string{"mode", "protocol", "type"}, spelling.Fold(key)) {
		return `write "http: true" for HTTP, "udp: true" for UDP, and nothing for TCP`
	}
	return Suggest(key, l.keys)
}

// isExtension reports whether key is the file's own, as a place for anchors.
func isExtension(key string) bool {
	return strings.HasPrefix(key, "x-") || strings.HasPrefix(key, "X-")
}

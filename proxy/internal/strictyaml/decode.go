package strictyaml

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/percore/percore/internal/spelling"
)

// MaxValues is the most keys and values a file may hold once its aliases are
// expanded. A few lines of aliases can stand for billions, or for a cycle.
// A long value counts once for every 64 bytes.
const MaxValues = 200_000

// Decode fills *out, a struct, from data, the contents of the named file.
// The returned Document holds the problems, if any.
//
// A field is read from the key in its `config` tag, and the fields of an embedded
// struct count as the outer one's. A field is a struct, slice, map by string,
// string, int, bool, [time.Duration], [netip.Prefix], or an int64 for a size in bytes.
//
// Every field takes its key in any spelling, ${NAME} from the environment, and
// the forms of package spelling. A slice takes one item in place of a list, and
// a slice of structs with a "name" takes a mapping from names to items. Keys
// that start with "x-" are skipped. Options after the key allow more:
//
//	zero   an explicit 0, which is otherwise refused, since it stands for a default
//	limit  0, off, none and the like for no limit: see [spelling.Limit]
//	never  the same words, but not 0: see [spelling.OrNever]
//	main   a single value in place of the whole struct, which goes to this field
//	split  a slice's items in one value, between commas or spaces
//	implied  a string that is "on" if its struct is a mapping that leaves it out
//
// The `also` tag lists other keys for the field, as other programs name it.
// The `words` tag of a string is a vocabulary for [spelling.Word]. Text that is
// not in it is stored as it is, for the caller to judge. In a list of ranges,
// the word "all" stands for every address of both families.
func Decode[T any](file string, data []byte, out *T) *Document {
	d := &Document{file: file, lines: map[string]int{}, layouts: map[reflect.Type]*layout{}}
	if root := d.parse(data); root != nil {
		d.lines[""] = root.Line
		d.value(root, reflect.ValueOf(out).Elem(), rule{}, "")
	}
	return d
}

func (d *Document) fail(n *yaml.Node, path, format string, args ...any) {
	d.add(problem{n.Line, path, fmt.Sprintf(format, args...)})
}

// stopped reports whether a limit has ended the decoding.
func (d *Document) stopped() bool { return d.visited > MaxValues || d.Full() }

// charge counts values against MaxValues, and reports whether decoding goes on.
func (d *Document) charge(n *yaml.Node, values int) bool {
	if d.stopped() {
		return false
	}
	d.visited += values
	if d.visited > MaxValues {
		d.Reset()
		d.fail(n, "", "more than %d keys and values once aliases are expanded", MaxValues)
	}
	return !d.stopped()
}

// visit returns the node that n stands for, or nil once decoding has stopped.
func (d *Document) visit(n *yaml.Node) *yaml.Node {
	n = resolve(n)
	if !d.charge(n, 1+len(n.Value)/64) {
		return nil
	}
	return n
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isMapping(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t != reflect.TypeFor[netip.Prefix]()
}

func join(path, key string) string { return strings.TrimPrefix(path+"."+key, ".") }

func (d *Document) value(n *yaml.Node, v reflect.Value, r rule, path string) {
	n = d.visit(n)
	switch {
	case n == nil:
	case n.ShortTag() == "!!null":
		d.Report(path, "has no value; give it one or remove it")
	case v.Kind() == reflect.Slice:
		d.list(n, v, r, path)
	case v.Kind() == reflect.Map:
		d.dictionary(n, v, path)
	case isMapping(v.Type()):
		d.structure(n, v, path)
	case n.Kind != yaml.ScalarNode:
		d.Report(path, "want a single value, not "+describe(n))
	default:
		d.scalar(n, v, r, path)
	}
}

func (d *Document) list(n *yaml.Node, v reflect.Value, r rule, path string) {
	addOne := func(item *yaml.Node, line int) (itemPath string) {
		i := v.Len()
		itemPath = fmt.Sprintf("%s[%d]", path, i)
		d.lines[itemPath] = line
		v.Grow(1)
		v.SetLen(i + 1)
		d.value(item, v.Index(i), r, itemPath)
		return itemPath
	}
	add := func(item *yaml.Node, line int) (itemPath string) {
		if v.Type().Elem() == reflect.TypeFor[netip.Prefix]() && spelling.Word(item.Value, r.words) == "all" && r.words != "" {
			addOne(&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: "0.0.0.0/0", Line: line}, line)
			item = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: "::/0", Line: line}
		}
		return addOne(item, line)
	}
	switch {
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			if d.stopped() {
				return
			}
			add(item, item.Line)
		}
	case d.isByName(n, v.Type().Elem()):
		name, _ := d.layoutOf(v.Type().Elem()).find("name")
		for pair := range slices.Chunk(n.Content, 2) {
			if d.stopped() {
				return
			}
			namePath := join(add(pair[1], pair[0].Line), name.key)
			if d.Has(namePath) {
				d.Report(namePath, "is already given by the key "+describe(pair[0]))
			}
			d.value(pair[0], v.Index(v.Len()-1).FieldByIndex(name.index), name, namePath)
		}
	case r.split && n.Kind == yaml.ScalarNode && !strings.Contains(n.Value, "${"):
		for text := range strings.FieldsFuncSeq(n.Value, func(c rune) bool { return c == ',' || unicode.IsSpace(c) }) {
			if d.stopped() {
				return
			}
			add(&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text, Line: n.Line}, n.Line)
		}
	default:
		add(n, n.Line)
	}
}

// isByName reports whether n maps names to items of type item, and is not one itself.
func (d *Document) isByName(n *yaml.Node, item reflect.Type) bool {
	if n.Kind != yaml.MappingNode || !isMapping(item) {
		return false
	}
	l := d.layoutOf(item)
	for pair := range slices.Chunk(n.Content, 2) {
		_, isKey := l.find(pair[0].Value)
		if isKey || isExtension(pair[0].Value) || pair[0].ShortTag() == "!!merge" || resolve(pair[1]).Kind != yaml.MappingNode {
			return false
		}
	}
	return slices.Contains(l.keys, "name")
}

func (d *Document) structure(n *yaml.Node, v reflect.Value, path string) {
	l := d.layoutOf(v.Type())
	if n.Kind != yaml.ScalarNode || l.main == "" {
		if l.implied != nil {
			v.FieldByIndex(l.implied).SetString("on")
		}
		d.mapping(n, v, path)
		return
	}
	r, _ := l.find(l.main)
	d.value(n, v.FieldByIndex(r.index), r, join(path, r.key))
}

func (d *Document) mapping(n *yaml.Node, v reflect.Value, path string) {
	l := d.layoutOf(v.Type())
	if n.Kind != yaml.MappingNode {
		d.fail(n, path, "want keys with values (%s), not %s", strings.Join(l.keys, ", "), describe(n))
		return
	}
	var merged []*yaml.Node
	seen := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := d.visit(pair[0]), pair[1]
		if key == nil {
			return
		}
		r, known := l.find(key.Value)
		if !known {
			r.key = key.Value
		}
		keyPath := join(path, r.key)
		switch {
		case seen[r.key] > 0:
			d.fail(key, path, "duplicate key %s, first set on line %d", describe(key), seen[r.key])
			continue
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = value.Content
		case key.ShortTag() == "!!merge":
			merged = pair[1:]
		case isExtension(key.Value):
		case !known:
			d.fail(key, path, "unknown key %s; %s", describe(key), l.advise(key.Value))
		case !d.Has(keyPath): // else set by a mapping that overrides this merged one
			d.lines[keyPath] = key.Line
			d.value(value, v.FieldByIndex(r.index), r, keyPath)
		}
		seen[r.key] = key.Line
	}
	for _, m := range merged {
		m = d.visit(m)
		if m != nil {
			d.mapping(m, v, path)
		}
	}
}

// dictionary reads a mapping whose keys are the file's own, and are kept as they are.
func (d *Document) dictionary(n *yaml.Node, v reflect.Value, path string) {
	if n.Kind != yaml.MappingNode {
		d.fail(n, path, "want names with values, as in {name: value}, not %s", describe(n))
		return
	}
	if v.IsNil() {
		v.Set(reflect.MakeMap(v.Type()))
	}
	var merged []*yaml.Node
	seen := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := d.visit(pair[0]), pair[1]
		switch {
		case key == nil:
			return
		case seen[key.Value] > 0:
			d.fail(key, path, "duplicate key %s, first set on line %d", describe(key), seen[key.Value])
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = value.Content
		case key.ShortTag() == "!!merge":
			merged = pair[1:]
		case !d.Has(join(path, key.Value)):
			d.lines[join(path, key.Value)] = key.Line
			item := reflect.New(v.Type().Elem()).Elem()
			d.value(value, item, rule{}, join(path, key.Value))
			v.SetMapIndex(reflect.ValueOf(key.Value), item)
		}
		seen[key.Value] = key.Line
	}
	for _, m := range merged {
		if m := d.visit(m); m != nil {
			d.dictionary(m, v, path)
		}
	}
}

// scalar expands variables after the file has been parsed, so that the
// environment can give a value but never a key, a list or a comment.
func (d *Document) scalar(n *yaml.Node, v reflect.Value, r rule, path string) {
	text, err := expand(n.Value, 0)
	if err != nil {
		d.Report(path, err.Error())
		return
	}
	if !d.charge(n, max(0, len(text)-len(n.Value))/64) {
		return
	}
	switch p := v.Addr().Interface().(type) {
	case *time.Duration:
		*p, err = r.span.Duration(text)
	case *netip.Prefix:
		*p, err = parsePrefix(text)
	case *int:
		*p, err = r.span.Int(text) // YAML's own rules would read 010 as 8
	case *int64:
		*p, err = r.span.Size(text)
	case *bool:
		*p, err = spelling.Bool(text)
	default:
		v.SetString(spelling.Word(text, r.words))
	}
	switch {
	case err == nil:
	case text == n.Value:
		d.Report(path, fmt.Sprintf("%v, not %.60q", err, text))
	default:
		d.Report(path, fmt.Sprintf("%v, not %.60q (from %s)", err, text, describe(n)))
	}
}

// parsePrefix reads a CIDR range, or an address as the range that holds only it.
func parsePrefix(text string) (netip.Prefix, error) {
	text = strings.TrimSpace(text)
	if p, err := netip.ParsePrefix(text); err == nil {
		return p, nil
	}
	ip, err := netip.ParseAddr(text)
	if err != nil || ip.Zone() != "" {
		return netip.Prefix{}, errors.New("want an IP address without a zone, or a CIDR range such as 10.0.0.0/8")
	}
	ip = ip.Unmap()
	return netip.PrefixFrom(ip, ip.BitLen()), nil
}

func describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "keys with values"
	case yaml.SequenceNode:
		return "a list"
	}
	return fmt.Sprintf("%.60q", n.Value)
}

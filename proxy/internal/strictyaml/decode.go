package strictyaml

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// MaxValues is the most keys and values a file may hold once its aliases are
// expanded. A few lines of aliases can stand for billions, or for a cycle.
// A long value counts once for every 64 bytes.
const MaxValues = 200_000

// Decode fills *out, a struct, from data, the contents of the named file.
// The returned Document holds the problems, if any.
//
// A field is read from the key in its `config` tag, and the fields of an embedded
// struct count as the outer one's. A field is a struct, slice, string, int, bool,
// [time.Duration] or [netip.Prefix]. Since a zero field stands for a default, an
// explicit zero is refused unless the tag ends in ",zero".
func Decode[T any](file string, data []byte, out *T) *Document {
	d := &Document{file: file, lines: map[string]int{}}
	dec := yaml.NewDecoder(bytes.NewReader(data))
	var root *yaml.Node
	for {
		var doc yaml.Node
		switch err := dec.Decode(&doc); {
		case err == io.EOF && root == nil:
			d.Report("", "the file holds no settings")
			return d
		case err == io.EOF:
			d.lines[""] = root.Line
			d.value(root, field{Value: reflect.ValueOf(out).Elem()}, "")
			return d
		case err != nil:
			d.syntaxError(err)
			return d
		case doc.Content[0].ShortTag() == "!!null": // a stray "---"
		case root != nil:
			d.fail(&doc, "", "a second YAML document starts here; the file must hold one")
			return d
		default:
			root = doc.Content[0]
		}
	}
}

var syntaxPrefix = regexp.MustCompile(`^(?:yaml: )?(?:line (\d+): )?`)

func (d *Document) syntaxError(err error) {
	prefix := syntaxPrefix.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(prefix[1])
	cause := "invalid YAML: " + strings.TrimPrefix(err.Error(), prefix[0])
	switch {
	case strings.Contains(cause, "cannot start any token"):
		cause += " (such as a tab, ` or @: indent with spaces, not tabs)"
	case strings.Contains(cause, "mapping values are not allowed"):
		cause += " (check the indentation, and that a plain space, not a no-break one, follows the colon here and on the line above)"
	case strings.Contains(cause, "did not find expected"):
		cause += " (check the indentation from here on, and quote values that start with * or [)"
	}
	d.problems = append(d.problems, problem{line: line, cause: cause})
}

func (d *Document) fail(n *yaml.Node, path, format string, args ...any) {
	d.problems = append(d.problems, problem{n.Line, path, fmt.Sprintf(format, args...)})
}

// visit returns the node that n stands for, or nil once MaxValues is passed.
func (d *Document) visit(n *yaml.Node) *yaml.Node {
	if d.visited > MaxValues {
		return nil
	}
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if d.visited += 1 + len(n.Value)/64; d.visited > MaxValues {
		d.Reset()
		d.fail(n, "", "more than %d keys and values once aliases are expanded", MaxValues)
		return nil
	}
	return n
}

// A field is the place where a value goes.
type field struct {
	reflect.Value
	zeroAllowed bool
}

func fieldsOf(v reflect.Value) map[string]field {
	fields := map[string]field{}
	for _, f := range reflect.VisibleFields(v.Type()) {
		if key, option, _ := strings.Cut(f.Tag.Get("config"), ","); key != "" {
			fields[key] = field{v.FieldByIndex(f.Index), option == "zero"}
		}
	}
	return fields
}

func (d *Document) value(n *yaml.Node, f field, path string) {
	switch n = d.visit(n); {
	case n == nil:
	case n.ShortTag() == "!!null":
		d.Report(path, "has no value; give it one or remove it")
	case f.Kind() == reflect.Slice:
		d.list(n, f, path)
	case f.Kind() == reflect.Struct && f.Type() != reflect.TypeFor[netip.Prefix]():
		d.mapping(n, fieldsOf(f.Value), path)
	case n.Kind != yaml.ScalarNode:
		d.Report(path, "want a single value, not "+describe(n))
	default:
		if want, ok := scalar(n, f); !ok {
			d.Report(path, fmt.Sprintf("want %s, not %s", want, describe(n)))
		} else if f.CanInt() && f.IsZero() && !f.zeroAllowed {
			d.Report(path, "must be more than 0; remove it to get the default")
		}
	}
}

func (d *Document) list(n *yaml.Node, f field, path string) {
	if n.Kind != yaml.SequenceNode {
		d.Report(path, `want a list, with "- " before each item, not `+describe(n))
		return
	}
	for i, item := range n.Content {
		if d.visited > MaxValues {
			return
		}
		itemPath := fmt.Sprintf("%s[%d]", path, i)
		d.lines[itemPath] = item.Line
		f.Set(reflect.Append(f.Value, reflect.Zero(f.Type().Elem())))
		d.value(item, field{Value: f.Index(i)}, itemPath)
	}
}

func (d *Document) mapping(n *yaml.Node, fields map[string]field, path string) {
	keys := func() []string { return slices.Sorted(maps.Keys(fields)) }
	if n.Kind != yaml.MappingNode {
		d.fail(n, path, "want keys with values (%s), not %s", strings.Join(keys(), ", "), describe(n))
		return
	}
	var merged []*yaml.Node
	seen := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := d.visit(pair[0]), pair[1]
		if key == nil {
			return
		}
		f, known := fields[key.Value]
		keyPath := strings.TrimPrefix(path+"."+key.Value, ".")
		switch {
		case seen[key.Value] > 0:
			d.fail(key, path, "duplicate key %s, first set on line %d", describe(key), seen[key.Value])
			continue
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = value.Content
		case key.ShortTag() == "!!merge":
			merged = pair[1:]
		case !known:
			d.fail(key, path, "unknown key %s; %s", describe(key), Suggest(key.Value, keys()))
		case d.lines[keyPath] == 0: // else set by a mapping that overrides this merged one
			d.lines[keyPath] = key.Line
			d.value(value, f, keyPath)
		}
		seen[key.Value] = key.Line
	}
	for _, m := range merged {
		if m = d.visit(m); m != nil {
			d.mapping(m, fields, path)
		}
	}
}

// scalar stores n in f, and says what f takes.
func scalar(n *yaml.Node, f field) (want string, ok bool) {
	var err error
	switch p := f.Addr().Interface().(type) {
	case *time.Duration:
		want = "a duration with a unit, such as 500ms, 5s or 1h30m"
		*p, err = time.ParseDuration(n.Value)
	case *netip.Prefix:
		want = "a CIDR range, such as 10.0.0.0/8 or, for one host, 10.1.2.3/32"
		*p, err = netip.ParsePrefix(n.Value)
	case *int:
		want = "a whole number" // YAML's own rules would read 010 as 8
		*p, err = strconv.Atoi(n.Value)
	case *bool:
		want = "true or false"
		err = n.Decode(p)
	default:
		f.SetString(n.Value)
	}
	return want, err == nil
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

// Package strictyaml decodes a YAML file into a struct, refuses what it does
// not understand, and remembers each value's line, so that later checks can
// point into the file too.
package strictyaml

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	maxReported = 20   // keeps the wrong file from filling a terminal
	maxProblems = 1000 // and from taking long to refuse
)

// A Document knows where a file's values stand and collects its problems.
// A path names a value, as in "listeners[0].name"; the root is "".
type Document struct {
	file     string
	lines    map[string]int // by path
	problems []problem
	visited  int
	layouts  map[reflect.Type]*layout
}

type problem struct {
	line        int // 0 if unknown
	path, cause string
}

// Report records a problem with the value at path. If the file has no such
// value, the problem takes the line of the nearest one that would enclose it.
func (d *Document) Report(path, cause string) {
	at := path
	for at != "" && d.lines[at] == 0 {
		at = at[:max(0, strings.LastIndexAny(at, ".["))]
	}
	d.add(problem{d.lines[at], path, cause})
}

func (d *Document) add(p problem) {
	if !d.Full() {
		d.problems = append(d.problems, p)
	}
}

// Full reports whether there are so many problems that no more are recorded.
func (d *Document) Full() bool { return len(d.problems) == maxProblems }

// Has reports whether the file spells out the key or list item at path.
func (d *Document) Has(path string) bool { return d.lines[path] > 0 }

// Reset forgets the problems recorded so far.
func (d *Document) Reset() { d.problems = nil }

// Err returns the problems in file order, one a line in the form
// "file:line: path: cause", or nil if there are none.
func (d *Document) Err() error {
	slices.SortStableFunc(d.problems, func(a, b problem) int { return cmp.Compare(a.line, b.line) })
	var errs []error
	for i, p := range d.problems {
		if i == maxReported {
			more := fmt.Sprint(len(d.problems) - i)
			if d.Full() {
				more = "at least " + more
			}
			errs = append(errs, fmt.Errorf("%s: and %s more problems", d.file, more))
			break
		}
		where := d.file
		if p.line > 0 {
			where += fmt.Sprintf(":%d", p.line)
		}
		if p.path != "" {
			where += ": " + p.path
		}
		errs = append(errs, fmt.Errorf("%s: %s", where, p.cause))
	}
	return errors.Join(errs...)
}

// Suggest says what to write in place of word: the choice that it resembles, or
// else all of them.
func Suggest(word string, choices []string) string {
	// No choice is nearly this long, and the cost of comparing grows with length.
	word = strings.ToLower(word[:min(len(word), 64)])
	distance := func(choice string) int { return levenshtein.ComputeDistance(word, choice) }
	nearest := slices.MinFunc(choices, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	if distance(nearest) <= len(nearest)/3 {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "want one of " + strings.Join(choices, ", ")
}

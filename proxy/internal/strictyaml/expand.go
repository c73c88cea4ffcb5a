package strictyaml

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
)

const (
	maxNesting  = 16
	maxExpanded = 1 << 20
)

var variable = regexp.MustCompile(`^([A-Za-z_]\w*)(:?[-?+]|$)`)

// expand replaces each ${NAME} in text from the environment. What the
// environment gives is not expanded again. Before a brace, $$ stands for $;
// anywhere else a dollar sign is itself.
func expand(text string, depth int) (string, error) {
	if depth > maxNesting {
		return "", fmt.Errorf("${...} is nested more than %d deep", maxNesting)
	}
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, "${")
		if !found {
			return out.String() + text, nil
		}
		plain := strings.TrimRight(before, "$")
		dollars := len(before) - len(plain) + 1
		out.WriteString(plain + strings.Repeat("$", dollars/2))
		if dollars%2 == 0 {
			out.WriteByte('{')
			text = after
			continue
		}
		end := closingBrace(after)
		if end < 0 {
			return "", errors.New("${ has no closing brace; write $${ for the text itself")
		}
		value, err := substitute(after[:end], depth)
		if err != nil {
			return "", err
		}
		out.WriteString(value)
		if out.Len() > maxExpanded {
			return "", fmt.Errorf("is longer than %d MiB once its variables are expanded", maxExpanded>>20)
		}
		text = after[end+1:]
	}
}

// closingBrace returns the index of the brace that matches one just before text, or -1.
func closingBrace(text string) int {
	open := 0
	for i, c := range text {
		switch {
		case c == '{':
			open++
		case c == '}' && open == 0:
			return i
		case c == '}':
			open--
		}
	}
	return -1
}

// substitute returns the value of what stands between "${" and "}".
func substitute(reference string, depth int) (string, error) {
	match := variable.FindStringSubmatch(reference)
	if match == nil {
		return "", fmt.Errorf("want ${NAME} or ${NAME:-default}, not %.60q; write $${ for the text itself", "${"+reference+"}")
	}
	name, operand := match[1], reference[len(match[0]):]
	operator, emptyIsUnset := strings.CutPrefix(match[2], ":")
	value, set := os.LookupEnv(name)
	if emptyIsUnset && value == "" {
		set = false
	}
	switch {
	case operator == "-" && !set, operator == "+" && set:
		return expand(operand, depth+1)
	case operator == "+":
		return "", nil
	case set:
		return value, nil
	case operator == "?":
		return "", fmt.Errorf("the environment variable %s has no value: %q", name, cmp.Or(operand, "it is required"))
	}
	return "", fmt.Errorf("the environment variable %s is not set; set it, or write ${%[1]s:-default}", name)
}

package strictyaml

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// parse returns the root of the one document in data, or else reports why not.
func (d *Document) parse(data []byte) (root *yaml.Node) {
	if countMarks(data) > MaxValues {
		d.Report("", fmt.Sprintf("more than %d keys and values", MaxValues))
		return nil
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case err == io.EOF && root == nil:
			d.Report("", "the file holds no settings")
			return nil
		case err == io.EOF:
			return root
		case err != nil:
			d.syntaxError(err, data)
			return nil
		case doc.Content[0].ShortTag() == "!!null": // a stray "---"
		case root != nil:
			d.fail(&doc, "", "a second YAML document starts here; the file must hold one")
			return nil
		default:
			root = doc.Content[0]
		}
	}
}

// countMarks counts the punctuation that can bring in a value, outside comment
// lines. The parser builds its whole tree before it returns, at several hundred
// bytes a value, so a file with too many has to be refused unparsed.
func countMarks(data []byte) (marks int) {
	lineIsBlank, inComment := true, false
	for i, c := range data {
		switch {
		case c == '\n', c == '\r':
			lineIsBlank, inComment = true, false
			continue
		case c == ' ':
			continue
		case c == '#' && lineIsBlank:
			inComment = true
		case c == '"', c == '\'', c >= utf8.RuneSelf:
			inComment = false // this may end a quoted value of several lines, or the line
		case inComment:
		case c == ',', c == '[', c == '{':
			marks++
		case c == ':', c == '-', c == '?':
			if i+1 == len(data) || data[i+1] <= ' ' || data[i+1] >= utf8.RuneSelf {
				marks++
			}
		}
		lineIsBlank = false
	}
	return marks
}

var syntaxPrefix = regexp.MustCompile(`^(?:yaml: )?(?:line (\d+): )?`)

func (d *Document) syntaxError(err error, data []byte) {
	prefix := syntaxPrefix.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(prefix[1])
	cause := "invalid YAML: " + strings.TrimPrefix(err.Error(), prefix[0])
	switch {
	case strings.Contains(cause, "UTF-8"):
		line = 1 + bytes.Count(data[:max(0, bytes.IndexRune(data, utf8.RuneError))], []byte("\n"))
		cause += " (save the file as UTF-8)"
	case strings.Contains(cause, "cannot start any token"):
		cause += " (such as a tab, ` or @: indent with spaces, not tabs)"
	case strings.Contains(cause, "mapping values are not allowed"):
		cause += " (check the indentation, and that a plain space, not a no-break one, follows the colon here and on the line above)"
	case strings.Contains(cause, "did not find expected ','"), strings.Contains(cause, "did not find expected node content"):
		cause += " (between brackets or braces, quote values that start with : or [ or that hold ${...})"
	case strings.Contains(cause, "did not find expected"):
		cause += " (check the indentation from here on, and quote values that start with * or [)"
	}
	d.add(problem{line: line, cause: cause})
}

package doctest

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	root   = "../../.."
	module = "github.com/percore/percore/"
)

// needSource skips a test that runs as a bare binary.
func needSource(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short: this reads the repository and runs the go command")
	}
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip(err)
	}
}

// pages returns the names of the manual's pages.
func pages(t *testing.T) []string {
	t.Helper()
	names, err := fs.Glob(os.DirFS(root), "docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, names)
	top, err := fs.Glob(os.DirFS(root), "*.md")
	require.NoError(t, err)
	return append(top, names...)
}

func read(t *testing.T, page string) string {
	t.Helper()
	text, err := fs.ReadFile(os.DirFS(root), page)
	require.NoError(t, err)
	return string(text)
}

var codeSpan = regexp.MustCompile("`[^`\n]+`")

// spans returns the inline code of text.
func spans(text string) (code []string) {
	for _, span := range codeSpan.FindAllString(text, -1) {
		code = append(code, strings.Trim(span, "`"))
	}
	return code
}

// rows returns the cells of every table row in text.
func rows(text string) (cells [][]string) {
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "|") {
			cells = append(cells, strings.Split(strings.Trim(line, "|\n"), "|"))
		}
	}
	return cells
}

type listedPackage struct {
	ImportPath, Dir, Export    string
	Imports, GoFiles, CgoFiles []string
}

func goList(t *testing.T, args ...string) (packages []listedPackage) {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list", "-json=ImportPath,Dir,Export,Imports,GoFiles,CgoFiles"}, args...)...)
	cmd.Dir, cmd.Stderr = root, &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listedPackage
		require.NoError(t, decoder.Decode(&p))
		// The test cache notices only what this process reads.
		_, err := os.ReadDir(p.Dir)
		require.NoError(t, err)
		packages = append(packages, p)
	}
	return packages
}

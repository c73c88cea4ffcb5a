package doctest

import (
	"go/types"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// qualified matches such names as core.Run and net.Conn.Read.
var qualified = regexp.MustCompile(`\b([a-z]+)((?:\.[A-Z]\w*)+)`)

// shadowed holds the standard packages that share a name with one of ours.
var shadowed = map[string]string{"net": "net", "fs": "io/fs"}

// publicPath returns the import path of our package of that name, if any.
func publicPath(name string) string {
	for _, p := range public {
		if path.Base(p) == name {
			return module + p
		}
	}
	return ""
}

// has reports whether a package declares a chain of names such as ".Conn.Read".
func (c compiler) has(t *testing.T, importPath, chain string) bool {
	if importPath == "" {
		return false
	}
	pkg, err := c.Import(importPath)
	require.NoError(t, err)
	names := strings.Split(chain, ".")[1:]
	object := pkg.Scope().Lookup(names[0])
	for _, name := range names[1:] {
		if object != nil {
			object, _, _ = types.LookupFieldOrMethod(object.Type(), true, pkg, name)
		}
	}
	return object != nil
}

func TestPortingTablesLeadToNamesThatExist(t *testing.T) {
	needSource(t)
	c, total := newCompiler(t), 0
	for _, row := range rows(read(t, "docs/porting.md")) {
		for _, name := range spans(row[len(row)-1]) {
			m := qualified.FindStringSubmatch(name)
			assert.True(t, m != nil && m[0] == name && c.has(t, publicPath(m[1]), m[2]), "percore has no %s", name)
			total++
		}
	}
	require.NotZero(t, total)
}

func TestNamesInTheManualExist(t *testing.T) {
	needSource(t)
	c := newCompiler(t)
	require.True(t, c.has(t, publicPath("net"), ".Conn.Read"))
	require.False(t, c.has(t, publicPath("net"), ".Conn.Seek"))
	for _, page := range pages(t) {
		for _, m := range qualified.FindAllStringSubmatch(strings.Join(spans(read(t, page)), " "), -1) {
			if ours := publicPath(m[1]); ours != "" {
				assert.True(t, c.has(t, ours, m[2]) || c.has(t, shadowed[m[1]], m[2]), "%s: there is no %s", page, m[0])
			}
		}
	}
}

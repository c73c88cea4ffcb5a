package doctest

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// under reports whether the package at path is one of ours in, or beneath, one of dirs.
func under(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(path+"/", module+dir+"/") })
}

func TestInternalPackagesImportNothingAboveThem(t *testing.T) {
	needSource(t)
	packages := goList(t, module+"internal/...")
	require.NotEmpty(t, packages)
	for _, p := range packages {
		if under(p.ImportPath, "internal/snapshot", "internal/testkit") {
			continue
		}
		for _, imported := range p.Imports {
			// The two exceptions count too, or they would be a way round.
			above := under(imported, "core", "net", "fs", "coop", "proxy", "metrics", "internal/snapshot", "internal/testkit")
			assert.False(t, above, "%s imports %s", p.ImportPath, imported)
		}
	}
}

func TestExamplesImportNothingInternal(t *testing.T) {
	needSource(t)
	packages := goList(t, module+"examples/...")
	require.NotEmpty(t, packages)
	for _, p := range packages {
		for _, imported := range p.Imports {
			assert.NotContains(t, imported+"/", "/internal/", "%s cannot be copied out", p.ImportPath)
		}
	}
}

func TestProgramsDoNotLinkPackageTesting(t *testing.T) {
	needSource(t)
	packages := goList(t, "-deps", module+"cmd/...", module+"examples/...")
	require.NotEmpty(t, packages)
	for _, p := range packages {
		assert.NotContains(t, p.Imports, "testing", p.ImportPath)
	}
}

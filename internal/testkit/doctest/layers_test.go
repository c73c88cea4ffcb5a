package doctest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// depths returns the row of each package in the table of layers, from the top.
func depths(t *testing.T) map[string]int {
	_, section, _ := strings.Cut(read(t, "docs/architecture.md"), "\n## Layers\n")
	section, _, _ = strings.Cut(section, "\n## ")
	depth := map[string]int{}
	for i, row := range rows(section) {
		for _, name := range spans(row[0]) {
			depth[name] = i + 1
		}
	}
	for _, name := range public {
		require.Contains(t, depth, name, "docs/architecture.md gives it no layer")
	}
	return depth
}

func TestImportsFollowTheLayers(t *testing.T) {
	needSource(t)
	depth := depths(t)
	var paths []string
	for name := range depth {
		paths = append(paths, module+name)
	}
	for _, p := range goList(t, paths...) {
		name := strings.TrimPrefix(p.ImportPath, module)
		assert.Empty(t, p.CgoFiles, "%s uses cgo", name)
		for _, imported := range p.Imports {
			host, _, _ := strings.Cut(imported, "/")
			switch other, ours := strings.CutPrefix(imported, module); {
			case ours:
				assert.True(t, depth[other] > depth[name] || strings.HasPrefix(other, name+"/internal/"),
					"%s imports %s, which is not below it in docs/architecture.md", name, other)
			case strings.Contains(host, ".") && name != "proxy" && name != "metrics" && name != "web":
				assert.Equal(t, "golang.org/x/sys/unix", imported, "%s may import no other module", name)
			}
		}
	}
}

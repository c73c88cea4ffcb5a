package doctest

import (
	"go/ast"
	"go/parser"
	"go/types"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// writtenByEveryRequest are the small records that a core reuses for all its clients.
// Go's allocator puts those of two cores side by side, so each must fill its cache lines.
var writtenByEveryRequest = map[string]string{
	"./internal/coro":         "Thread",
	"./internal/poll":         "Op",
	"./internal/poll/bufpool": "Buffer",
	"./net":                   "shelf",
	"./proxy":                 "request",
	"./web":                   "output",
}

func TestTwoCoresShareNoCacheLineOfTheirRecords(t *testing.T) {
	needSource(t)
	const line, sizeClassStep = 64, 16
	c := newCompiler(t, behindTheSeam...)
	for pattern, record := range writtenByEveryRequest {
		var files []*ast.File
		for _, name := range goList(t, pattern)[0].GoFiles {
			file, err := parser.ParseFile(c.files, name, read(t, filepath.Join(pattern, name)), 0)
			require.NoError(t, err)
			files = append(files, file)
		}
		checked, err := (&types.Config{Importer: c}).Check(pattern, c.files, files, nil)
		require.NoError(t, err)
		size := types.SizesFor("gc", runtime.GOARCH).Sizeof(checked.Scope().Lookup(record).Type())
		spare := (line - size%line) % line
		assert.Less(t, spare, int64(sizeClassStep), "%s.%s needs %d more bytes of padding", pattern, record, spare)
	}
}

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// asTool makes the test binary act as percore-vet, which saves linking another.
const asTool = "PERCORE_TEST_AS_VET"

func TestMain(m *testing.M) {
	if os.Getenv(asTool) != "" {
		main()
	}
	m.Run()
}

const program = `package main

import (
	"shop/store"

	"github.com/percore/percore/future"
)

func serve(a future.Awaiter) {
	future.Yield()
	store.Load()
	go future.Yield().Await(a)
	store.Load() //percore:ok only at start-up
}

func main() { store.Load() }
`

const store = `package store

import "time"

func Load() { time.Sleep(time.Second) }
`

func TestGoVetNamesTheLinesInAnotherModule(t *testing.T) {
	if testing.Short() {
		t.Skip("runs go vet")
	}
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	tool, err := os.Executable()
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "store"), 0o755))
	for name, text := range map[string]string{
		"go.mod":         "module shop\n\ngo 1.26.0\n",
		"go.work":        fmt.Sprintf("go 1.26.0\n\nuse .\nuse %q\n", root),
		"main.go":        program,
		"store/store.go": store,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	vet := func(pattern string) (string, error) {
		cmd := exec.CommandContext(t.Context(), "go", "vet", "-vettool="+tool, pattern)
		cmd.Dir = dir
		cmd.Env = append(os.Environ(), asTool+"=1", "GOWORK="+filepath.Join(dir, "go.work"), "GOFLAGS=")
		out, err := cmd.CombinedOutput()
		return string(out), err
	}

	out, err := vet("./...")
	require.Error(t, err, out)
	assert.Regexp(t, `main.go:10:\d+: the future from future.Yield is never awaited`, out)
	assert.Regexp(t, `main.go:11:\d+: .*\(store.Load -> time.Sleep\): await core.Sleep`, out)
	assert.Regexp(t, `main.go:12:\d+: .* on another goroutine`, out)
	assert.Equal(t, 3, strings.Count(out, ".go:"), out)

	out, err = vet("./store")
	assert.NoError(t, err)
	assert.Empty(t, out)
}

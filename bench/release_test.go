package bench

import (
	"embed"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/bench/internal/result"
)

// Each result was written by the program of commit 14335c9, and the text beside
// it is that program's report of it. The runs were too short, and the machine too
// busy, for the figures to mean anything.
//
//go:embed testdata/release
var released embed.FS

func TestResultsOfTheReleaseOpenWithTheSameFigures(t *testing.T) {
	for _, name := range []string{"closed", "open"} {
		saved, err := released.ReadFile("testdata/release/" + name + ".json")
		require.NoError(t, err)
		want, err := released.ReadFile("testdata/release/" + name + ".txt")
		require.NoError(t, err)
		path := filepath.Join(t.TempDir(), "result.json")
		require.NoError(t, os.WriteFile(path, saved, 0o600))

		status, table, stderr := invoke(t, "bench", "report", path, "--html", path+".html")
		require.Zero(t, status, stderr)
		assert.Equal(t, string(want), table)

		file, err := result.Read(strings.NewReader(string(saved)))
		require.NoError(t, err)
		var rewritten strings.Builder
		require.NoError(t, file.Write(&rewritten))
		assert.JSONEq(t, string(saved), rewritten.String(), "no field is dropped")
	}
}

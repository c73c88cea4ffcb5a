package bench

import (
	"embed"
	"os"
	"path/filepath"
	"regexp"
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

// unknownSplit is the columns of user and kernel time, which the release lacked.
const unknownSplit = "      -      -"

// figures returns the words of a report's headings and rows.
func figures(report string) (rows [][]string) {
	for line := range strings.Lines(report) {
		if row.MatchString(strings.TrimSpace(line)) {
			rows = append(rows, strings.Fields(line))
		}
	}
	return rows
}

var row = regexp.MustCompile(`^\S+ +\S+/s |^\w+, .* rounds?\)$`)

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
		require.NotEmpty(t, figures(string(want)))
		assert.Equal(t, figures(string(want)), figures(strings.ReplaceAll(table, unknownSplit, "")))

		file, err := result.Read(strings.NewReader(string(saved)))
		require.NoError(t, err)
		var rewritten strings.Builder
		require.NoError(t, file.Write(&rewritten))
		assert.JSONEq(t, string(saved), rewritten.String(), "no field is dropped")
	}
}

package proxy

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Beside each file is the Config that the LoadConfig of commit 14335c9 returned
// for it, as JSON, with DIR for the file's directory.
func TestConfigsOfTheReleaseKeepTheirMeaning(t *testing.T) {
	if testing.Short() {
		t.Skip("reads the repository, and does not run under -short")
	}
	dir, err := filepath.Abs("testdata/release")
	require.NoError(t, err)
	for _, name := range []string{"sample", "merges", "addresses"} {
		released, err := os.ReadFile(filepath.Join(dir, name+".json"))
		require.NoError(t, err)
		var want Config
		require.NoError(t, json.Unmarshal([]byte(strings.ReplaceAll(string(released), "DIR", dir)), &want))
		got, err := LoadConfig(filepath.Join(dir, name+".yaml"))
		require.NoError(t, err)
		assert.Equal(t, want, got, name)
	}
}

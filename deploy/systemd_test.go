package deploy_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// analyze runs systemd-analyze on a copy of the units, in which this test's binary
// stands in for the programs that need not be installed.
func analyze(t *testing.T, units []string, args ...string) string {
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		t.Skip("systemd-analyze is not installed; Debian has it in the package systemd")
	}
	self, err := os.Executable()
	require.NoError(t, err)
	dir := t.TempDir()
	for _, name := range units {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		unit := strings.NewReplacer("=/usr/local/bin/percore ", "="+self+" ", "=/bin/kill ", "="+self+" ").Replace(string(text))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(unit), 0o644))
		args = append(args, filepath.Join(dir, name))
	}
	out, err := exec.Command("systemd-analyze", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func TestSystemdAcceptsTheUnits(t *testing.T) {
	// It only warns of a key that it does not know, or a value that it cannot read.
	require.NotContains(t, analyze(t, []string{"percore.service", "percore.socket"}, "verify"), "percore.")
}

func TestServiceIsHardened(t *testing.T) {
	analyze(t, []string{"percore.service"}, "security", "--offline=true", "--threshold=20")
}

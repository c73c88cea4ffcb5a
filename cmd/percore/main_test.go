package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// invoke runs the program within the test's process.
func invoke(t *testing.T, args ...string) (status int, stdout, stderr string) {
	var out, errOut strings.Builder
	status = execute(t.Context(), args, &out, &errOut)
	return status, out.String(), errOut.String()
}

func TestVersionIsPrinted(t *testing.T) {
	status, stdout, _ := invoke(t, "--version")
	assert.Zero(t, status)
	assert.Regexp(t, `^percore version \S+, commit \S+`, stdout)
}

func TestMistakeIsOneLineOnStandardError(t *testing.T) {
	t.Setenv("PERCORE_BACKEND", "")
	for args, cause := range map[string]string{
		"completion":              `unknown command "completion"`,
		"doctor --verbose":        "unknown flag: --verbose",
		"doctor --backend kqueue": `unknown backend "kqueue": want one of auto,`,
		"bench soak --cores 0":    "at least one core",
		"top":                     "needs one address",
		"top nowhere":             "want host:port",
		"top 127.0.0.1:1":         "use --once",
	} {
		status, stdout, stderr := invoke(t, strings.Fields(args)...)
		assert.Equal(t, 1, status, args)
		assert.Empty(t, stdout, args)
		assert.Regexp(t, `^percore: .*\n$`, stderr)
		assert.Contains(t, stderr, cause)
	}
}

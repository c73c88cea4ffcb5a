package main

import (
	"bufio"
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
)

// asProgram, in the environment, turns the test binary into the program.
const asProgram = "PERCORE_TEST_HTTPSERVER"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

func TestCurlGetsItsPathsBack(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip(err)
	}
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		for kind := range handlers {
			self, err := os.Executable()
			require.NoError(t, err)
			cmd := exec.CommandContext(t.Context(), self, "--cores", "2", "--backend", string(backend), "--listen", "127.0.0.1:0", "--handlers", kind)
			cmd.Env = append(os.Environ(), asProgram+"=1")
			log, err := cmd.StderrPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			line, _ := bufio.NewReader(log).ReadString('\n')
			match := regexp.MustCompile(`listening on (\S+) with ` + string(backend)).FindStringSubmatch(line)
			require.NotNil(t, match, line)

			out, err := exec.CommandContext(t.Context(), "curl", "-sS", "--noproxy", "*", "-m", "30", "-w", " %{num_connects}\n", match[1]+"/a?b", match[1]+"/c%20d").CombinedOutput()
			assert.NoError(t, err)
			assert.Equal(t, "/a 1\n/c d 0\n", string(out))
			require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
			assert.NoError(t, cmd.Wait())
		}
	})
}

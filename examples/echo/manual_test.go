package main

import (
	"context"
	"fmt"
	stdnet "net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/internal/host"
)

var firstProgram = regexp.MustCompile("(?s)```go\n(package main\n.*?)```")

// The echo server with which the README opens is run as it is written, but for the port.
func TestTheManualsServerOutlivesMoreClientsThanDescriptors(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil || testing.Short() {
		t.Skip("this reads the repository and runs the go command")
	}
	text, err := os.ReadFile("../../README.md")
	require.NoError(t, err)
	match := firstProgram.FindStringSubmatch(string(text))
	require.NotNil(t, match)
	crowd(t, match[1])
}

// crowd sends 1,000 clients at once to a program that has 100 descriptors.
func crowd(t *testing.T, source string) {
	free, err := stdnet.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address, program := free.Addr().String(), filepath.Join(t.TempDir(), "main")
	require.Contains(t, source, "127.0.0.1:7000")
	require.NoError(t, os.WriteFile(program+".go", []byte(strings.Replace(source, "127.0.0.1:7000", address, 1)), 0o600))
	out, err := exec.Command("go", "build", "-o", program, program+".go").CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.NoError(t, free.Close())

	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	defer cancel()
	// Each core needs descriptors of its own, so a large machine lends only two CPUs.
	cmd := exec.CommandContext(ctx, "sh", "-c", `ulimit -n 100 && exec taskset -c "$0" "$1"`, twoCPUs(t), program)
	cmd.Stderr = t.Output()
	require.NoError(t, cmd.Start())
	defer func() { cancel(); _ = cmd.Wait() }()
	require.Eventually(t, func() bool {
		conn, err := stdnet.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	}, patience, 5*time.Millisecond)

	var clients []func()
	for range 1000 {
		clients = append(clients, exchange(t, address, 100))
	}
	var all sync.WaitGroup
	for _, expect := range clients {
		all.Go(expect)
	}
	all.Wait()
	if strings.Contains(source, "SIGTERM") {
		require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		require.NoError(t, cmd.Wait())
	}
}

func twoCPUs(t *testing.T) string {
	_, cpus, err := host.Affinity()
	require.NoError(t, err)
	return fmt.Sprintf("%d,%d", cpus[0], cpus[len(cpus)-1])
}

package main

import (
	"bufio"
	"context"
	"io"
	stdnet "net"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/testkit/pattern"
)

const (
	patience = 30 * time.Second
	// asProgram, in the environment, turns the test binary into the program.
	asProgram = "PERCORE_TEST_ECHO"
	// descriptors is how many that program may open.
	descriptors = 40
)

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: descriptors, Max: descriptors}); err != nil {
			panic(err)
		}
		main()
	}
	m.Run()
}

// start runs the program until the test ends, and returns its first line.
func start(t *testing.T, backend core.Backend, cores, address string) string {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(ctx, self, "-cores", cores, "-backend", string(backend), "-listen", address)
	cmd.Env = append(os.Environ(), asProgram+"=1")
	log, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { cancel(); _ = cmd.Wait() })
	line, err := bufio.NewReader(log).ReadString('\n')
	require.NoError(t, err)
	return line
}

func serve(t *testing.T, backend core.Backend, cores string) (address string) {
	line := start(t, backend, cores, "127.0.0.1:0")
	match := regexp.MustCompile(`listening on (\S+) with ` + string(backend)).FindStringSubmatch(line)
	require.NotNil(t, match, line)
	return match[1]
}

// exchange sends size bytes on a new connection, and expects them back.
func exchange(t *testing.T, address string, size int) (expect func()) {
	conn, err := stdnet.Dial("tcp", address)
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	go func() { _, _ = conn.Write(pattern.At(0, size)) }() // the read fails too
	return func() {
		defer conn.Close()
		answer := make([]byte, size)
		_, err := io.ReadFull(conn, answer)
		assert.NoError(t, err)
		assert.NoError(t, pattern.Check(0, answer))
	}
}

func TestEchoSendsEverythingBackAndKeepsItsAddress(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		address := serve(t, backend, "2")
		assert.Contains(t, start(t, backend, "2", address), "address already in use")
		exchange(t, address, pattern.Longest)()
	})
}

func TestEchoOutlivesMoreClientsThanDescriptors(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		address := serve(t, backend, "1") // a second core might find no descriptor left to listen with
		var clients []func()
		for range 3 * descriptors {
			clients = append(clients, exchange(t, address, 100))
		}
		var all sync.WaitGroup
		for _, expect := range clients {
			all.Go(expect)
		}
		all.Wait()
	})
}

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	stdnet "net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/testkit/testport"
)

const (
	patience = time.Minute
	// asProgram, in the environment, turns the test binary into the program.
	asProgram = "PERCORE_TEST_REDISPROXY"
)

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

func TestProxyOnCores(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	require.NoError(t, err)
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) { testProgram(t, self, "-backend", string(backend)) })
}

func TestProxyOnGoroutines(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("go"); err != nil || testing.Short() {
		t.Skip("this runs the go command")
	}
	program := filepath.Join(t.TempDir(), "goroutines")
	out, err := exec.Command("go", "build", "-o", program, "./goroutines").CombinedOutput()
	require.NoError(t, err, "%s", out)
	testProgram(t, program)
}

func testProgram(t *testing.T, command ...string) {
	proxy := func(t *testing.T, upstream string, flags ...string) server {
		return start(t, func(address string) []string {
			return append(append(command[:len(command):len(command)], "-listen", address, "-upstream", upstream), flags...)
		})
	}
	t.Run("redis", func(t *testing.T) {
		for _, name := range []string{"redis-server", "redis-cli", "redis-benchmark"} {
			if _, err := exec.LookPath(name); err != nil {
				t.Skip(err)
			}
		}
		redis := start(t, func(address string) []string {
			return []string{"redis-server", "--bind", "127.0.0.1", "--port", port(address), "--save", "", "--dir", t.TempDir()}
		})
		p := proxy(t, redis.address, "-pool", "2", "-timeout", "1m")
		t.Run("serves the tools", func(t *testing.T) { servesTheTools(t, p) })
		t.Run("keeps state to its client", func(t *testing.T) { keepsStateToItsClient(t, p) })
		t.Run("takes a pipeline before its replies are read", func(t *testing.T) { takesALongPipeline(t, p) })
		t.Run("outlives its upstream connections", func(t *testing.T) {
			redis.cli(t, "", "client", "kill", "type", "normal")
			time.Sleep(150 * time.Millisecond)
			assert.Equal(t, "PONG\n", p.cli(t, "", "ping"))
		})
	})
	t.Run("answers for an upstream that is late or gone", func(t *testing.T) {
		ln := listenLoopback(t)
		c := connect(t, proxy(t, ln.Addr().String(), "-timeout", "50ms").address)
		c.send("get a", "get b")
		c.expect("-ERR upstream: ", "-ERR upstream: ")
		require.NoError(t, ln.Close())
		c.send("get c")
		c.expect("-ERR upstream: ")
	})
	t.Run("resets a client whose reply is cut", func(t *testing.T) {
		ln := listenLoopback(t)
		c := connect(t, proxy(t, ln.Addr().String(), "-timeout", "1m").address)
		c.send("get a")
		up := acceptGet(t, ln)
		_, _ = io.WriteString(up, "$5\r\nab")
		require.NoError(t, up.Close())
		_, err := io.ReadAll(c.in)
		require.ErrorIs(t, err, syscall.ECONNRESET)
	})
	t.Run("answers what it has read before it stops", func(t *testing.T) {
		ln := listenLoopback(t)
		p := proxy(t, ln.Addr().String(), "-timeout", "1m", "-drain", "1h")
		quiet, busy := connect(t, p.address), connect(t, p.address)
		busy.send("get a")
		up := acceptGet(t, ln)
		require.NoError(t, p.Process.Signal(syscall.SIGTERM))
		_, err := quiet.in.ReadByte()
		require.Equal(t, io.EOF, err)
		_, _ = io.WriteString(up, "+late\r\n")
		rest, err := io.ReadAll(busy.in)
		require.NoError(t, err)
		assert.Equal(t, "+late\r\n", string(rest))
		_, _ = quiet.Close(), busy.Close()
		require.NoError(t, p.Wait())
	})
}

func servesTheTools(t *testing.T, p server) {
	large := strings.Repeat("x", 300_000)
	assert.Equal(t, "OK\n", p.cli(t, large, "-x", "set", "large"))
	assert.True(t, large+"\n" == p.cli(t, "", "get", "large"))
	assert.Equal(t, "OK\n", p.cli(t, strings.Repeat(large, 4), "-x", "set", "larger"))
	assert.Equal(t, "1200000\nOK\nQUEUED\n1\n", p.cli(t, "strlen larger\nmulti\nincr n\nexec\n"))
	assert.Contains(t, p.cli(t, strings.Repeat(encode("incr piped"), 5000), "--pipe"), "errors: 0, replies: 5000")
	out, err := exec.CommandContext(t.Context(), "redis-benchmark", "-p", port(p.address), "-q", "-n", "400", "-c", "10", "-P", "4",
		"-t", "ping,set,get,incr,lrange_100,mset").CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.NotRegexp(t, "(?i)error|warning", string(out))
	assert.Equal(t, "5000\n", p.cli(t, "", "get", "piped"))
}

func keepsStateToItsClient(t *testing.T, p server) {
	plain, selected, queued, subscribed := connect(t, p.address), connect(t, p.address), connect(t, p.address), connect(t, p.address)
	selected.send("set db 0", "select 1", "set db 1", "incr db")
	selected.expect("+OK", "+OK", "+OK", ":2")
	queued.send("multi", "incr db")
	queued.expect("+OK", "+QUEUED")
	subscribed.send("subscribe news")
	subscribed.expect("*3", "$9", "subscribe", "$4", "news", ":1")
	for range 3 { // more than the pool holds
		connect(t, p.address).send("blpop nothing 0")
	}
	_, _ = selected.Close(), queued.Close()
	plain.send("incr db", "publish news hi")
	plain.expect(":1", ":1")
	subscribed.expect("*3", "$7", "message", "$4", "news", "$2", "hi")
}

func takesALongPipeline(t *testing.T, p server) {
	const count = 400
	c, text := connect(t, p.address), strings.Repeat("x", 40_000)
	for i := range count {
		c.send(fmt.Sprintf("echo %d%s", 1000+i, text))
	}
	require.NoError(t, c.CloseWrite())
	for i := range count {
		c.expect("$40004", fmt.Sprint(1000+i))
	}
	_, err := c.in.ReadByte()
	require.Equal(t, io.EOF, err)
}

// A server is a program that listens until the test ends.
type server struct {
	*exec.Cmd
	address string
}

func start(t *testing.T, command func(address string) []string) server {
	address, _ := testport.Reserve(t)
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	args := command(address)
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env, cmd.Stderr = append(os.Environ(), asProgram+"=1"), t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { cancel(); _ = cmd.Wait() })
	require.Eventually(t, func() bool {
		conn, err := stdnet.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	}, patience, 5*time.Millisecond)
	return server{cmd, address}
}

func (s server) cli(t *testing.T, input string, args ...string) string {
	cmd := exec.CommandContext(t.Context(), "redis-cli", append([]string{"-p", port(s.address)}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func port(address string) string { return strings.TrimPrefix(address, "127.0.0.1:") }

func listenLoopback(t *testing.T) *stdnet.TCPListener {
	ln, err := stdnet.ListenTCP("tcp", &stdnet.TCPAddr{IP: stdnet.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	require.NoError(t, ln.SetDeadline(time.Now().Add(patience)))
	return ln
}

// acceptGet plays an upstream that has read "get a".
func acceptGet(t *testing.T, ln stdnet.Listener) stdnet.Conn {
	up, err := ln.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _ = up.Close() })
	_, err = io.ReadFull(up, make([]byte, len(encode("get a"))))
	require.NoError(t, err)
	return up
}

type session struct {
	*stdnet.TCPConn
	t  *testing.T
	in *bufio.Reader
}

func connect(t *testing.T, address string) session {
	conn, err := stdnet.Dial("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	return session{conn.(*stdnet.TCPConn), t, bufio.NewReader(conn)}
}

func encode(commands ...string) (text string) {
	for _, command := range commands {
		words := strings.Split(command, " ")
		text += fmt.Sprintf("*%d\r\n", len(words))
		for _, word := range words {
			text += fmt.Sprintf("$%d\r\n%s\r\n", len(word), word)
		}
	}
	return text
}

func (s session) send(commands ...string) {
	_, err := io.WriteString(s, encode(commands...))
	require.NoError(s.t, err)
}

// expect reads a line that begins with each prefix.
func (s session) expect(prefixes ...string) {
	s.t.Helper()
	for _, want := range prefixes {
		line, err := s.in.ReadString('\n')
		require.NoError(s.t, err)
		require.True(s.t, strings.HasPrefix(line, want), "want %q, got %.80q", want, line)
	}
}

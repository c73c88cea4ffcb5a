package bench

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/bench/internal/result"
	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/testkit/confine"
)

// The benchmark starts its servers from its own executable, which here is the test.
func init() {
	if len(os.Args) > 1 && os.Args[1] == "bench" {
		os.Exit(execute(context.Background(), os.Args[1:], os.Stdout, os.Stderr))
	}
}

// execute runs a program whose only command is bench, and returns the exit status.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := &cobra.Command{SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(Command())
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(stderr, err)
		return 1
	}
	return 0
}

func invoke(t *testing.T, args ...string) (status int, stdout, stderr string) {
	var out, errOut strings.Builder
	status = execute(t.Context(), args, &out, &errOut)
	return status, out.String(), errOut.String()
}

// quickBench runs one short round of each scenario, and returns the saved result.
func quickBench(t *testing.T, args ...string) (file *result.File, progress string) {
	t.Helper()
	status, stdout, stderr := invoke(t, append(append([]string{"bench"}, args...),
		"--rounds=1", "--duration=60ms", "--warmup=0s", "--connections=3", "--json=-")...)
	require.Zero(t, status, stderr)
	file, err := result.Read(strings.NewReader(stdout))
	require.NoError(t, err)
	return file, stderr
}

// assertAnswered does not ask for completed requests, which a slow machine may
// not manage within a round: a reply that is late still has a latency.
func assertAnswered(t *testing.T, file *result.File, progress string) {
	t.Helper()
	summary, err := result.Summarize(file)
	require.NoError(t, err)
	var replies int64
	for _, table := range summary.Tables {
		for _, row := range table.Rows {
			assert.Zero(t, row.Errors, "%s on %s: %s", row.Name, table.Workload, progress)
			replies += row.Latency.Samples
		}
	}
	assert.Positive(t, replies)
}

func TestBenchRunsEveryWorkload(t *testing.T) {
	const workloads = "--workload=echo,Proxy,stream,churn,udp,tls,file,http,http-proxy"
	if testing.Short() {
		t.Skip("starts a process for each workload and contender")
	}
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		file, progress := quickBench(t, workloads, "--contenders", string(backend), "--load-backend", string(backend))
		assert.Len(t, file.Scenarios, 9)
		assert.Equal(t, string(backend), file.Contenders[0].Backend)
		assertAnswered(t, file, progress)
	})
	file, progress := quickBench(t, workloads, "--contenders=go-net")
	assertAnswered(t, file, progress)
	for _, s := range file.Scenarios {
		assert.Positive(t, *s.Runs[0].Rounds[0].ResidentBytes)
		assert.NotNil(t, s.Runs[0].Rounds[0].ServerCPU)
	}
}

func TestEveryHTTPContenderServesEveryOption(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a process for each workload and contender")
	}
	for _, options := range []string{"--browser --access-log", "--tls --reconnect --size=300000"} {
		t.Run(options, func(t *testing.T) {
			t.Parallel()
			file, progress := quickBench(t, append(strings.Fields(options), "--workload=http,http-proxy")...)
			require.Len(t, file.Scenarios, 2)
			assertAnswered(t, file, progress)
			for _, skip := range file.Skipped {
				assert.NotContains(t, skip.Reason, "cannot serve")
				t.Log("skipped", skip.Name, skip.Reason)
			}
		})
	}
}

func TestPageIsRewrittenFromResults(t *testing.T) {
	dir := t.TempDir()
	saved, err := released.ReadFile("testdata/release/closed.json")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "r.json"), saved, 0o600))
	path := filepath.Join(dir, "page.md")
	rewrite := func(before string) (after, stderr string) {
		require.NoError(t, os.WriteFile(path, []byte(before), 0o600))
		_, _, stderr = invoke(t, "bench", "page", path, dir)
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(text), stderr
	}
	page, stderr := rewrite("above\n<!-- bench: ratios epoll r -->\nstale\n<!-- end -->\n<!-- bench: chart echo-throughput e.svg r -->\n<!-- end -->\nbelow\n")
	require.Empty(t, stderr)
	assert.Contains(t, page, "| echo, 2 connections | 5.87k/s | void | 1.77 [0.07-11.2] |")
	assert.Regexp(t, `(?s)^above\n.*\(e.svg\).*\nbelow\n$`, page)
	assert.NotContains(t, page, "stale")
	svg, err := os.ReadFile(filepath.Join(dir, "e.svg"))
	require.NoError(t, err)
	assert.Contains(t, string(svg), "5.87k/s")
	again, _ := rewrite(page)
	assert.Equal(t, page, again)

	for broken, cause := range map[string]string{
		"<!-- bench: cpu r -->\nprose\n":                                      "page.md:1: the block has no",
		"<!-- bench: cpu r -->\nprose\n<!-- bench: cpu r -->\n<!-- end -->\n": "page.md:1: the block has no",
		"<!-- bench: ratios who r -->\n<!-- end -->\n":                        `no contender is named "who"`,
		"<!-- bench: chart echo-throughput ../e.svg r -->\n<!-- end -->\n":    "beside or below the page",
	} {
		after, stderr := rewrite(broken)
		assert.Contains(t, stderr, cause)
		assert.Equal(t, broken, after)
	}
}

func TestBenchSweepsEveryCombination(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a process for each scenario")
	}
	file, progress := quickBench(t, "--workload=echo", "--contenders=epoll", "--depth=1,4", "--rate=0,2000", "--idle=5", "--work=1us")
	var got [][2]int
	for _, s := range file.Scenarios {
		got = append(got, [2]int{s.Depth, s.Rate})
	}
	assert.Equal(t, [][2]int{{1, 0}, {1, 2000}, {4, 0}, {4, 2000}}, got)
	assertAnswered(t, file, progress)
}

func TestBenchMeasuresTheRestWhereIOUringIsRefused(t *testing.T) {
	if !confine.Rerun(t, "docker") {
		return
	}
	t.Setenv("PERCORE_BACKEND", "")
	file, progress := quickBench(t, "--workload=echo")
	require.Len(t, file.Skipped, 1)
	assert.Contains(t, progress, "skipping io_uring: ")
	assert.Len(t, file.Scenarios[0].Runs, 2)

	status, _, stderr := invoke(t, "bench", "--contenders=io_uring,epoll")
	assert.Equal(t, 1, status, "a contender asked for by name never falls back")
	assert.Contains(t, stderr, "io_uring")
}

func TestBenchRunsAUsersCommand(t *testing.T) {
	if testing.Short() {
		t.Skip("needs a shell and env")
	}
	self, err := os.Executable()
	require.NoError(t, err)
	file, progress := quickBench(t, "--workload=proxy", "--contenders=epoll", "--command",
		"mine='"+self+"' bench serve --contender go-net --workload proxy --listen 127.0.0.1:{port} --to 127.0.0.1:{upstream}")
	assert.Equal(t, "mine", file.Scenarios[0].Runs[1].Contender)
	assertAnswered(t, file, progress)

	status, _, stderr := invoke(t, "bench", "--workload=echo", "--contenders=epoll", "--command", "broken=sh -c 'echo no {port} >&2'")
	assert.Equal(t, 1, status)
	assert.Regexp(t, `contender broken did not start: it exited; it said "no \d+"`, stderr)
}

func TestParkedServersEcho(t *testing.T) {
	if testing.Short() {
		t.Skip("needs a shell and env")
	}
	self, err := os.Executable()
	require.NoError(t, err)
	for _, kind := range []string{"tasks", "futures", "goroutines"} {
		file, progress := quickBench(t, "--workload=echo", "--contenders=epoll", "--command",
			"parked='"+self+"' bench parked --listen 127.0.0.1:{port} --count 100 --kind "+kind)
		assertAnswered(t, file, progress)
		summary, err := result.Summarize(file)
		require.NoError(t, err)
		assert.Positive(t, summary.Tables[0].Row("parked").Latency.Samples, kind)
	}
}

// serveWith answers on loopback with reply, and returns the address.
func serveWith(t *testing.T, reply func(net.Conn)) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go func() {
				defer conn.Close()
				reply(conn)
			}()
		}
	}()
	return ln.Addr().String()
}

func TestBenchCountsAWrongByteAsAnError(t *testing.T) {
	good := serveWith(t, func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
	bad := serveWith(t, func(conn net.Conn) {
		buf := make([]byte, 128)
		for _, err := io.ReadFull(conn, buf); err == nil; _, err = io.ReadFull(conn, buf) {
			buf[100]++
			_, _ = conn.Write(buf)
		}
	})
	status, stdout, stderr := invoke(t, "bench", "load", "good="+good, "bad="+bad, "--rounds=1", "--duration=500ms", "--connections=3", "--json=-")
	require.Zero(t, status, stderr)
	file, err := result.Read(strings.NewReader(stdout))
	require.NoError(t, err)
	runs := file.Scenarios[0].Runs
	assert.Zero(t, runs[0].Rounds[0].Errors)
	assert.Nil(t, runs[0].Rounds[0].ServerCPU)
	assert.EqualValues(t, 3, runs[1].Rounds[0].Errors)
	assert.Zero(t, runs[1].Rounds[0].Requests)
	assert.Contains(t, stderr, "first error of bad: the reply differs")
}

func TestBenchReportIsMadeAgainFromItsFile(t *testing.T) {
	dir := t.TempDir()
	saved, first, second := filepath.Join(dir, "r.json"), filepath.Join(dir, "1.html"), filepath.Join(dir, "2.html")
	address := serveWith(t, func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
	status, table, stderr := invoke(t, "bench", "load", "a="+address, "--rounds=2", "--duration=20ms", "--connections=2", "--json", saved, "--html", first)
	require.Zero(t, status, stderr)
	status, again, stderr := invoke(t, "bench", "report", saved, "--html", second)
	require.Zero(t, status, stderr)
	assert.Equal(t, table, again)
	want, err := os.ReadFile(first)
	require.NoError(t, err)
	got, err := os.ReadFile(second)
	require.NoError(t, err)
	assert.Equal(t, string(want), string(got))

	status, _, stderr = invoke(t, "bench", "report", saved, "--html", saved)
	assert.Equal(t, 1, status)
	assert.Contains(t, stderr, "named twice")
}

func TestBenchRefusesBadInputBeforeItMeasures(t *testing.T) {
	for args, cause := range map[string]string{
		"--workload quic":                       `unknown workload "quic"`,
		"--connections 0":                       "number of connections is 0",
		"--size 2000000":                        "message size is 2000000",
		"--workload udp --size 70000":           "a datagram holds at most",
		"--duration 0s":                         "duration of a round",
		"--workload echo --tls":                 "--tls needs the workload http",
		"--workload http --access-log":          "needs the workload http-proxy",
		"--contenders kqueue":                   `unknown contender "kqueue"`,
		"--contenders epoll,epoll":              `two contenders are named "epoll"`,
		"--contenders epoll --command x=true":   "with {port} in the command",
		"--contenders epoll --ablate":           "needs the contender io_uring-full",
		"--json /nowhere/result.json":           "cannot write /nowhere/result.json",
		"parked --kind threads":                 `unknown kind "threads"`,
		"serve --listen :0 --cores 0":           "1 or more",
		"load 127.0.0.1:1":                      "want NAME=ADDRESS",
		"serve --listen :0 --workload proxy":    "needs the address of an echo",
		"report bench_test.go.absent --svg out": "no such file",
	} {
		status, stdout, stderr := invoke(t, strings.Fields("bench "+args)...)
		assert.Equal(t, 1, status, args)
		assert.Empty(t, stdout, args)
		assert.Contains(t, stderr, cause)
	}
}

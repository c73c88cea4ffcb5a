package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/testkit/transcript"
)

// patience bounds every wait for something that has to happen.
const patience = 60 * time.Second

// The environment in which the test binary becomes the program.
const (
	asProxyEnv     = "PERCORE_TEST_AS_PROXY"
	descriptorsEnv = "PERCORE_TEST_DESCRIPTORS" // stands in for ulimit -n
	nameServerEnv  = "PERCORE_TEST_NAME_SERVER" // stands in for /etc/resolv.conf
)

// isolated, as the name server, means that the namespace's /etc/resolv.conf counts.
const isolated = "isolated"

func init() {
	if os.Getenv(asProxyEnv) == "" {
		return
	}
	if n, err := strconv.ParseUint(os.Getenv(descriptorsEnv), 10, 64); err == nil {
		if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: n, Max: n}); err != nil {
			panic(err)
		}
	}
	if server := os.Getenv(nameServerEnv); server != isolated {
		net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("udp", server)
		}}
	}
	go func() { // so that it does not outlive a test binary that is killed
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(2)
	}()
	main()
}

// A proxyProgram is percore proxy in a process of its own, with two cores, an
// admin endpoint, and its access log on standard output.
type proxyProgram struct {
	t       testing.TB
	backend core.Backend
	env     []string
	dir     string

	cmd            *exec.Cmd
	stdout, stderr transcript.Buffer
	redirect       func(*exec.Cmd) // if not nil, may send the output elsewhere
	exited         chan struct{}

	addr  string   // of the first listener
	addrs []string // of all
	admin string
}

func newProxyProgram(t testing.TB, backend core.Backend) *proxyProgram {
	dir, err := os.MkdirTemp("", "proxy") // t.TempDir is too long for a socket's path
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return &proxyProgram{t: t, backend: backend, dir: dir}
}

// eachProxy runs test on every backend, with a program that it has yet to start.
func eachProxy(t *testing.T, test func(t *testing.T, p *proxyProgram)) {
	t.Parallel()
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) { test(t, newProxyProgram(t, backend)) })
}

// eachProxyAtOnce is like eachProxy, for a test that mostly waits. Its runs
// overlap whatever -parallel says.
func eachProxyAtOnce(t *testing.T, test func(t *testing.T, p *proxyProgram)) {
	t.Parallel()
	var backends []core.Backend
	t.Run("backends", func(t *testing.T) {
		coretest.EachBackend(t, func(_ *testing.T, backend core.Backend) { backends = append(backends, backend) })
	})
	var runs sync.WaitGroup
	for _, backend := range backends {
		runs.Go(func() { t.Run(string(backend), func(t *testing.T) { test(t, newProxyProgram(t, backend)) }) })
	}
	runs.Wait()
}

// sized returns full, or small under -short or -race.
func sized(full, small int) int {
	info, _ := debug.ReadBuildInfo()
	if testing.Short() || slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return small
	}
	return full
}

func (p *proxyProgram) path(name string) string { return filepath.Join(p.dir, name) }

func (p *proxyProgram) write(name string, data []byte) {
	require.NoError(p.t, os.WriteFile(p.path(name), data, 0o600))
}

func (p *proxyProgram) configure(format string, args ...any) {
	p.write("percore.yaml", fmt.Appendf(nil, format, args...))
}

// serve starts the program with one listener on a free port, whose other keys are given.
func (p *proxyProgram) serve(keys string, args ...any) {
	p.configureListener(keys, args...)
	p.start("--config", p.path("percore.yaml"))
}

func (p *proxyProgram) configureListener(keys string, args ...any) {
	p.configure("listeners: [{name: main, address: '127.0.0.1:0', "+keys+"}]", args...)
}

// relayTo starts the program with one listener on a free port, given by flags.
func (p *proxyProgram) relayTo(upstream string, flags ...string) {
	p.start(append([]string{"--listen", "127.0.0.1:0", "--to", upstream}, flags...)...)
}

// launch starts the program. Of a flag that is given twice, the later counts.
func (p *proxyProgram) launch(flags ...string) {
	common := []string{"proxy", "--backend", string(p.backend), "--cores", "2", "--admin", "127.0.0.1:0", "--access-log", "stdout"}
	p.run(append(common, flags...)...)
}

// run starts any command of the program.
func (p *proxyProgram) run(args ...string) {
	self, err := os.Executable()
	require.NoError(p.t, err)
	p.cmd = exec.Command(self, args...)
	p.cmd.Env = append(append(os.Environ(), asProxyEnv+"=1", "GORACE=atexit_sleep_ms=0"), p.env...)
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	if p.redirect != nil {
		p.redirect(p.cmd)
	}
	if p.cmd.Stdin == nil {
		_, err = p.cmd.StdinPipe()
		require.NoError(p.t, err)
	}
	require.NoError(p.t, p.cmd.Start())
	p.exited = make(chan struct{})
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // exitStatus tells
	}()
	p.t.Cleanup(func() {
		_ = p.cmd.Process.Kill() // it may have exited
		<-p.exited
		if log := p.stderr.String(); p.t.Failed() || crashed.MatchString(log) {
			access := p.stdout.String()
			p.t.Errorf("the proxy said:\n%s%s", log, access[max(0, len(access)-2000):])
		}
	})
}

// crashed does not match the panic.go in the stack of a stall, which a busy machine causes.
var crashed = regexp.MustCompile(`DATA RACE|panic[^.]`)

var listeningLine = regexp.MustCompile(`msg=listening .*address=(\S+)`)

// start launches the program and waits until it is ready.
func (p *proxyProgram) start(flags ...string) {
	p.launch(flags...)
	p.admin = p.awaitLog(`admin endpoint" address=(\S+)\n`)[1]
	for _, line := range listeningLine.FindAllStringSubmatch(p.stderr.String(), -1) {
		p.addrs = append(p.addrs, line[1])
	}
	p.addr = p.addrs[0]
	p.awaitReadiness(http.StatusOK)
}

func (p *proxyProgram) until(what string, done func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
		var gone bool
		select {
		case <-p.exited:
			gone = true
		default:
		}
		if done() {
			return
		}
		require.False(p.t, gone, "the proxy exited before %s", what)
		require.True(p.t, time.Now().Before(deadline), "timed out waiting for %s", what)
	}
}

// awaitLog returns the first match of pattern on standard error.
func (p *proxyProgram) awaitLog(pattern string) (match []string) {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	p.until(pattern, func() bool {
		match = re.FindStringSubmatch(p.stderr.String())
		return match != nil
	})
	return match
}

// An accessLine is a record of the access log.
type accessLine struct {
	Listener, Client, Local, Via   string
	Route, Upstream, Reason, Error string
	ServerName                     string  `json:"server_name"`
	In                             int     `json:"bytes_in"`
	Out                            int     `json:"bytes_out"`
	Duration                       float64 `json:"duration_ms"`
}

// awaitClosed returns the first record of the access log that gives reason.
func (p *proxyProgram) awaitClosed(reason string) (record accessLine) {
	p.t.Helper()
	p.until("a connection to end as "+reason, func() bool {
		for line := range strings.Lines(p.stdout.String()) {
			record = accessLine{}
			if json.Unmarshal([]byte(line), &record) == nil && record.Reason == reason {
				return true
			}
		}
		return false
	})
	return record
}

func (p *proxyProgram) signal(s syscall.Signal) { require.NoError(p.t, p.cmd.Process.Signal(s)) }

// reload sends SIGHUP and waits for one more line that holds outcome.
func (p *proxyProgram) reload(outcome string) {
	p.t.Helper()
	before := strings.Count(p.stderr.String(), outcome)
	p.signal(syscall.SIGHUP)
	p.until(outcome, func() bool { return strings.Count(p.stderr.String(), outcome) > before })
}

func (p *proxyProgram) exitStatus() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		require.FailNow(p.t, "the proxy did not exit")
	}
	return p.cmd.ProcessState.ExitCode()
}

// get asks the admin endpoint. It keeps no connection, so that descriptors can be counted.
func (p *proxyProgram) get(path string, header http.Header) (status int, body string) {
	p.t.Helper()
	request, err := http.NewRequest(http.MethodGet, "http://"+p.admin+path, nil)
	require.NoError(p.t, err)
	request.Header = header
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	require.NoError(p.t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(p.t, err)
	return response.StatusCode, string(data)
}

func (p *proxyProgram) awaitReadiness(want int) {
	p.t.Helper()
	p.until("readiness to be "+http.StatusText(want), func() bool {
		status, _ := p.get("/readyz", nil)
		return status == want
	})
}

// metric sums the samples of percore_proxy_name whose labels hold label.
func (p *proxyProgram) metric(name, label string) (sum int) {
	p.t.Helper()
	_, text := p.get("/metrics", nil)
	samples := regexp.MustCompile(`(?m)^percore_proxy_`+name+`\{.*`+regexp.QuoteMeta(label)+`.*\} (\S+)$`).FindAllStringSubmatch(text, -1)
	require.NotEmpty(p.t, samples, "no metric %s with %s", name, label)
	for _, sample := range samples {
		value, err := strconv.ParseFloat(sample[1], 64)
		require.NoError(p.t, err)
		sum += int(value)
	}
	return sum
}

func (p *proxyProgram) awaitMetric(name, label string, want int) {
	p.t.Helper()
	p.until(fmt.Sprintf("%s{%s} to be %d", name, label, want), func() bool { return p.metric(name, label) == want })
}

// sockets counts the program's open sockets.
func (p *proxyProgram) sockets() (n int) {
	links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.cmd.Process.Pid))
	require.NoError(p.t, err)
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, "socket:") {
			n++
		}
	}
	return n
}

func (p *proxyProgram) residentBytes() int {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	require.NoError(p.t, err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(`(?m)^VmRSS:\s+(\d+) kB`).FindSubmatch(data)[1]))
	require.NoError(p.t, err)
	return kib << 10
}

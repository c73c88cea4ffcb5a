package web_test

import (
	"bufio"
	"context"
	"flag"
	"io"
	"log/slog"
	stdnet "net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web"
)

const (
	// patience bounds every wait for what must happen.
	patience = 30 * time.Second
	// brief is a timeout that a test means to reach.
	brief = 100 * time.Millisecond
)

// TestMain lets more tests overlap than there are CPUs, since they mostly wait.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	m.Run()
}

// A site is a runtime with one core, on which a test runs servers.
type site struct {
	*testing.T
	rt *core.Runtime
}

// eachSite runs test on every backend. The runtime must drain by itself afterwards.
func eachSite(t *testing.T, test func(s site)) {
	t.Parallel()
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) { test(newSite(t, backend)) })
}

func newSite(t *testing.T, backend core.Backend) site {
	rt, err := core.Start(core.Config{
		Cores: 1, Backend: backend, StallThreshold: -1, Spin: -1, Placement: core.Unpinned(), KeepGOMAXPROCS: true,
		Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	s := site{t, rt}
	t.Cleanup(s.shutDown)
	return s
}

func (s site) shutDown() {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	assert.NoError(s, s.rt.Shutdown(ctx))
	assert.NoError(s, ctx.Err(), "the drain did not end by itself")
}

// run runs body as a task, and waits for it.
func (s site) run(body func(t *core.Task)) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	_, err := future.BlockOn(ctx, s.rt.Go(func(t *core.Task) error { body(t); return nil }).Join())
	require.NoError(s, err)
}

// start serves until the test ends, and returns the address.
func (s site) start(server *web.Server) (address string) {
	if server.Logger == nil {
		server.Logger = slog.New(slog.DiscardHandler)
	}
	s.run(func(t *core.Task) {
		ln, err := net.Listen(t, "tcp", "127.0.0.1:0")
		require.NoError(s, err)
		address = ln.Addr().String()
		t.Go(func(t *core.Task) error { return server.Serve(t, ln) })
	})
	return address
}

func (s site) serve(handler web.HandlerFunc) string { return s.start(&web.Server{Handler: handler}) }

func (s site) serveStandard(handler http.HandlerFunc) string {
	return s.start(&web.Server{Handler: web.Standard(handler)})
}

// upstream returns the Upstream at address, through client or a default one.
func (s site) upstream(client *web.Client, address string) *web.Upstream {
	if client == nil {
		client = new(web.Client)
	}
	s.Cleanup(client.Close)
	up, err := client.Upstream(address)
	require.NoError(s, err)
	return up
}

// proxyTo starts a reverse proxy with default settings.
func (s site) proxyTo(address string) string {
	return s.start(&web.Server{Handler: &web.ReverseProxy{Upstream: s.upstream(nil, address)}})
}

// httpClient returns a client of net/http whose connections end with the test.
func (s site) httpClient() *http.Client {
	transport := &http.Transport{DisableCompression: true}
	s.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: patience}
}

// echoPath answers with the request's path.
func echoPath(t *core.Task, w web.ResponseWriter, r web.Request) error {
	_, err := w.Write(r.AppendPath(w.AvailableBuffer())).Await(t)
	return err
}

// echoBody streams the request's body and trailer back.
func echoBody(t *core.Task, w web.ResponseWriter, r web.Request) error {
	buf := make([]byte, 40<<10)
	for {
		n, err := r.Read(buf).Await(t)
		if err == io.EOF {
			for name, value := range r.Trailer().All() {
				w.Trailer().Add(name, value)
			}
			return nil
		}
		if err == nil {
			_, err = w.Write(buf[:n]).Await(t)
		}
		if err != nil {
			return err
		}
	}
}

// A line is a test's own end of a connection, on which it says exact bytes.
type line struct {
	t *testing.T
	*stdnet.TCPConn
	in *bufio.Reader
}

func newLine(t *testing.T, conn stdnet.Conn) *line {
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	return &line{t, conn.(*stdnet.TCPConn), bufio.NewReader(conn)}
}

func (s site) dial(address string) *line {
	conn, err := stdnet.Dial("tcp", address)
	require.NoError(s, err)
	return newLine(s.T, conn)
}

// crlf lets a test write "\n" for CR LF, and "\v" for a bare LF.
var crlf = strings.NewReplacer("\n", "\r\n", "\v", "\n").Replace

func (l *line) say(text string) *line {
	l.t.Helper()
	_, err := io.WriteString(l, crlf(text))
	require.NoError(l.t, err)
	return l
}

// saySplit sends text in two segments.
func (l *line) saySplit(text string, at int) {
	l.t.Helper()
	text = crlf(text)
	for _, part := range []string{text[:at], text[at:]} {
		_, err := io.WriteString(l, part)
		require.NoError(l.t, err)
		time.Sleep(200 * time.Microsecond)
	}
}

// hear checks the next bytes.
func (l *line) hear(text string) *line {
	l.t.Helper()
	want := crlf(text)
	got := make([]byte, len(want))
	n, _ := io.ReadFull(l.in, got)
	require.Equal(l.t, want, string(got[:n]))
	return l
}

// head returns the next head.
func (l *line) head() string {
	l.t.Helper()
	var head string
	for !strings.HasSuffix(head, "\r\n\r\n") {
		more, err := l.in.ReadString('\n')
		require.NoError(l.t, err, "after %q", head+more)
		head += more
	}
	return strings.ReplaceAll(head, "\r\n", "\n")
}

// response returns the next response, and its whole body.
func (l *line) response() (*http.Response, string) {
	l.t.Helper()
	resp, err := http.ReadResponse(l.in, nil)
	require.NoError(l.t, err)
	return resp, bodyOf(l.t, resp)
}

func (l *line) expect(status int, body string) *http.Response {
	l.t.Helper()
	resp, got := l.response()
	require.Equal(l.t, status, resp.StatusCode, got)
	require.Equal(l.t, body, got)
	return resp
}

func (l *line) status() int {
	l.t.Helper()
	resp, _ := l.response()
	return resp.StatusCode
}

// hearEnd checks that the stream ends cleanly, with no further byte.
func (l *line) hearEnd() {
	l.t.Helper()
	rest, err := io.ReadAll(l.in)
	require.NoError(l.t, err)
	require.Empty(l.t, string(rest))
}

// hearClosed checks that the stream ends, in either way, and returns what came first.
func (l *line) hearClosed() string {
	l.t.Helper()
	rest, err := io.ReadAll(l.in)
	if timeout, ok := err.(stdnet.Error); ok { //nolint:errorlint // it is not wrapped
		require.False(l.t, timeout.Timeout(), "the connection is still open")
	}
	return string(rest)
}

func (l *line) reset() {
	require.NoError(l.t, l.SetLinger(0))
	require.NoError(l.t, l.Close())
}

func bodyOf(t *testing.T, resp *http.Response) string {
	t.Helper()
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(body)
}

// A puppet is an upstream whose part the test plays.
type puppet struct {
	t *testing.T
	*stdnet.TCPListener
}

func (s site) puppet() puppet {
	ln, err := stdnet.Listen("tcp", "127.0.0.1:0")
	require.NoError(s, err)
	s.Cleanup(func() { _ = ln.Close() })
	return puppet{s.T, ln.(*stdnet.TCPListener)}
}

func (p puppet) address() string { return p.Addr().String() }

func (p puppet) accept() *line {
	p.t.Helper()
	require.NoError(p.t, p.SetDeadline(time.Now().Add(patience)))
	conn, err := p.Accept()
	require.NoError(p.t, err)
	return newLine(p.t, conn)
}

// refusing is an address at which nobody listens: a port that is never handed out.
const refusing = "127.0.0.1:1"

// receive returns the next value of c, which must come.
func receive[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(patience):
		require.FailNow(t, "nothing came")
		panic("unreachable")
	}
}

const (
	get = "GET / HTTP/1.1\nHost: a\n\n"
	// forwarded is what a proxy adds to a request for the host a.
	forwarded = "X-Forwarded-For: 127.0.0.1\nX-Forwarded-Proto: http\nX-Forwarded-Host: a\n"
	ok        = "HTTP/1.1 200 OK\nContent-Length: 2\n\nok"
)

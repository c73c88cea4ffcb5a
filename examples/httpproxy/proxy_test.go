package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	stdnet "net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/net"
)

// start runs a proxy of one core until the test ends, and returns its address.
func start(t *testing.T, backend core.Backend, to string) string {
	listening := make(chan string, 1)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		defer close(listening)
		config := core.Config{Cores: 1, Backend: backend, StallThreshold: -1, AbortTimeout: time.Minute}
		assert.NoError(t, core.Run(t.Context(), config, func(t *core.Task) error {
			ln, err := net.Listen(t, "tcp", "127.0.0.1:0")
			if err != nil {
				return err
			}
			listening <- ln.Addr().String()
			return accept(t, ln, &pool{address: to})
		}))
	})
	return <-listening
}

// A rig lets a test play both the client and the upstream, byte for byte.
type rig struct {
	t        *testing.T
	proxy    string
	upstream *stdnet.TCPListener
}

func eachRig(t *testing.T, test func(*testing.T, rig)) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		ln, err := stdnet.ListenTCP("tcp", &stdnet.TCPAddr{IP: stdnet.IPv4(127, 0, 0, 1)})
		require.NoError(t, err)
		defer ln.Close()
		require.NoError(t, ln.SetDeadline(time.Now().Add(30*time.Second)))
		test(t, rig{t, start(t, backend, ln.Addr().String()), ln})
	})
}

func (r rig) dial() wire   { return r.wrap(stdnet.Dial("tcp", r.proxy)) }
func (r rig) accept() wire { return r.wrap(r.upstream.Accept()) }

func (r rig) wrap(conn stdnet.Conn, err error) wire {
	require.NoError(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	require.NoError(r.t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	return wire{conn, r.t}
}

// A wire is a connection on which "|" stands for CRLF.
type wire struct {
	stdnet.Conn
	t *testing.T
}

func (w wire) say(text string) wire {
	w.t.Helper()
	_, err := io.WriteString(w, strings.ReplaceAll(text, "|", "\r\n"))
	require.NoError(w.t, err)
	return w
}

func (w wire) hear(text string) wire {
	w.t.Helper()
	got := make([]byte, len(text)+strings.Count(text, "|"))
	n, _ := io.ReadFull(w, got)
	require.Equal(w.t, text, strings.ReplaceAll(string(got[:n]), "\r\n", "|"))
	return w
}

func (w wire) hearEnd() {
	w.t.Helper()
	_, err := w.Read(make([]byte, 1))
	require.True(w.t, err == io.EOF || errors.Is(err, syscall.ECONNRESET), "the connection is still open: %v", err)
}

func (w wire) rest() string {
	w.t.Helper()
	got, err := io.ReadAll(w)
	require.NoError(w.t, err)
	return strings.ReplaceAll(string(got), "\r\n", "|")
}

const (
	added     = "Via: 1.1 httpproxy|X-Forwarded-For: 127.0.0.1||"
	get, got  = "GET / HTTP/1.1|Host: h||", "GET / HTTP/1.1|Host: h|" + added
	post      = "POST / HTTP/1.1|Content-Length: 2|Host: h|"
	ok        = "HTTP/1.1 200 OK|Content-Length: 2||ok"
	chunkedOK = "HTTP/1.1 200 OK|Transfer-Encoding: chunked||"
)

func TestMessagesOfEveryFramingShareTwoConnections(t *testing.T) {
	eachRig(t, func(_ *testing.T, r rig) {
		client := r.dial().say(get)
		up := r.accept().hear(got).say(ok)
		client.hear(ok)
		for _, c := range []struct{ request, forwarded, response, returned string }{
			{
				"|POST http://h/a%2Fb?c HTTP/1.1|Connection: x-a, Content-Length|X-A: 1|TE: trailers|Upgrade: h2c|X-Forwarded-For: 1|Content-Length: 2||hi",
				"POST /a%2Fb?c HTTP/1.1|Content-Length: 2|Host: h|" + added + "hi",
				"HTTP/1.1 200 OK|Connection: x-b|X-B: 1|Keep-Alive: timeout=5|Content-Length: 2||ok", ok,
			},
			{
				"PUT / HTTP/1.1|Host: h|Content-Length: 9|Transfer-Encoding: chunked||2;x|hi|0|Sum: 1||",
				"PUT / HTTP/1.1|Host: h|Transfer-Encoding: chunked|" + added + "2|hi|0|Sum: 1||",
				"HTTP/1.1 200 OK|Trailer: Sum|Transfer-Encoding: chunked||2|ok|0|Sum: 2||", "",
			},
			{"HEAD / HTTP/1.1|Host: h||", "HEAD / HTTP/1.1|Host: h|" + added, "HTTP/1.1 200 OK|Content-Length: 7||", ""},
			{"HEAD / HTTP/1.1|Host: h||", "HEAD / HTTP/1.1|Host: h|" + added, chunkedOK, "HTTP/1.1 200 OK||"},
			{get, got, "HTTP/1.1 304 Not Modified|Content-Length: 7||", ""},
			{get, got, "HTTP/1.1 103 Early Hints|Link: </s>||HTTP/1.1 204 No Content||", ""},
			{get, got, ok, ""},
		} {
			client.say(c.request)
			up.hear(c.forwarded).say(c.response)
			client.hear(cmp.Or(c.returned, c.response))
		}
	})
}

func TestPipelinedRequestsAreAnsweredInOrder(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		client := r.dial().say(post + "|hi" + "GET / HTTP/1.1|Host: h|Connection: close||")
		r.accept().hear(post + added + "hi").say(ok).hear(got).say("HTTP/1.1 204 No Content||")
		assert.Equal(t, ok+"HTTP/1.1 204 No Content|Connection: close||", client.rest())
	})
}

func TestBodyWaitsForContinueAndResponseIsStreamed(t *testing.T) {
	eachRig(t, func(_ *testing.T, r rig) {
		const head = "POST / HTTP/1.1|Content-Length: 2|Expect: 100-continue|Host: h|"
		client := r.dial().say(head + "|")
		up := r.accept().hear(head + added).say("HTTP/1.1 100 Continue||")
		client.hear("HTTP/1.1 100 Continue||").say("hi")
		up.hear("hi")
		for _, part := range []string{chunkedOK, "1|a|", "0||"} {
			up.say(part)
			client.hear(part)
		}
	})
}

func TestEarlyAnswerEndsBothConnections(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		client := r.dial().say(post + "|")
		up := r.accept().hear(post + added).say("HTTP/1.1 403 Forbidden|Content-Length: 0||")
		assert.Equal(t, "HTTP/1.1 403 Forbidden|Connection: close|Content-Length: 0||", client.rest())
		up.hearEnd()
	})
}

func TestBodyOfUnknownLengthIsFramedForTheClient(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		client := r.dial().say(get)
		r.accept().hear(got).say("HTTP/1.1 200 OK|Connection: close, x-b|X-B: 1||ok").Close()
		client.hear(chunkedOK + "2|ok|0||").say("GET / HTTP/1.0|Host: h|Connection: keep-alive||")
		r.accept().hear(strings.Replace(got, "Via: 1.1", "Via: 1.0", 1)).say("HTTP/1.1 100 Continue||" + chunkedOK + "2|ok|0||")
		assert.Equal(t, "HTTP/1.1 200 OK|Connection: close||ok", client.rest())
	})
}

func TestKeptConnectionThatClosesIsRetriedOnlyWhenSafe(t *testing.T) {
	eachRig(t, func(_ *testing.T, r rig) {
		client := r.dial().say(get + get + "POST / HTTP/1.1|Host: h||")
		r.accept().hear(got).say(ok).hear(got).Close()
		r.accept().hear(got).say(ok).hear("POST / HTTP/1.1|Host: h|" + added).Close()
		client.hear(ok + ok + "HTTP/1.1 502 ")
	})
}

func TestConnectionThatClosedOrSpokeWhileIdleIsNotUsed(t *testing.T) {
	eachRig(t, func(_ *testing.T, r rig) {
		client := r.dial()
		for _, spoil := range []func(wire){
			func(up wire) { _ = up.Conn.(*stdnet.TCPConn).CloseWrite() },
			func(up wire) { up.say("HTTP/1.1 408 Request Timeout||") },
		} {
			client.say(post + "|hi")
			up := r.accept().hear(post + added + "hi").say(ok)
			client.hear(ok)
			spoil(up)
			up.hearEnd()
		}
		client.say(post + "|hi")
		r.accept().hear(post + added + "hi")
	})
}

func TestBadRequestsAreRefusedWithTheCause(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		for request, answer := range map[string]string{
			"GET / HTTP/1.1|X: " + strings.Repeat("x", 4*maxHead): "431 .*longer than 16384",
			"GET / HTTP/1.1||":                                             "400 .*Host field",
			"GET / HTTP/2.0|Host: h||":                                     "400 .*only HTTP/1",
			"GET / HTTP/1.1|Host: h|Content-Length : 1||x":                 "400 .*a space",
			post + "Content-Length: 3||abc":                                "400 .*multiple Content-Length",
			"PUT / HTTP/1.1|Host: h|Transfer-Encoding: chunked||nonsense|": "400 .*chunk length",
			"CONNECT h:1 HTTP/1.1|Host: h||":                               "501 .*tunnel",
		} {
			assert.Regexp(t, "^HTTP/1.1 "+answer, r.dial().say(request).rest())
		}
	})
}

func TestFailedUpstreamIsABadGateway(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		for response, cause := range map[string]string{
			"":                                   "without an answer",
			"nonsense||":                         "malformed",
			"HTTP/1.1 101 Switching Protocols||": "status 101",
			"HTTP/1.1 200 OK|X: " + strings.Repeat("x", maxHead): "longer than 16384",
		} {
			client := r.dial().say(get)
			r.accept().hear(got).say(response).Close()
			assert.Regexp(t, "^HTTP/1.1 502 .*"+cause, client.rest())
		}
		r.upstream.Close()
		assert.Regexp(t, "^HTTP/1.1 502 .*connection refused", r.dial().say(get).rest())
		assert.Regexp(t, `^HTTP/1.1 502 .*\|\|$`, r.dial().say("HEAD / HTTP/1.1|Host: h||").rest())
	})
}

func TestResponseThatBreaksOffResetsTheClient(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		client := r.dial().say(get)
		up := r.accept().hear(got).say(chunkedOK + "1|a|")
		client.hear(chunkedOK + "1|a|")
		up.Close()
		_, err := io.ReadAll(client)
		assert.ErrorIs(t, err, syscall.ECONNRESET)
	})
}

func TestLargeBodiesFlowBothWaysAtOnce(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, http.NewResponseController(w).EnableFullDuplex())
		_, err := io.Copy(w, r.Body)
		assert.NoError(t, err)
	}))
	defer upstream.Close()
	sent := make([]byte, 4<<20)
	rand.Read(sent)
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		url := "http://" + start(t, backend, upstream.Listener.Addr().String())
		client := http.Client{Transport: &http.Transport{}, Timeout: time.Minute}
		for _, body := range []io.Reader{bytes.NewReader(sent), io.MultiReader(bytes.NewReader(sent))} { // sized, chunked
			resp, err := client.Post(url, "application/octet-stream", body)
			require.NoError(t, err)
			echoed, err := io.ReadAll(resp.Body)
			resp.Body.Close()
			require.NoError(t, err)
			assert.True(t, bytes.Equal(sent, echoed), "got %d bytes of %d", len(echoed), len(sent))
		}
	})
}

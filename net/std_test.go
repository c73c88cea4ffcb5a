package net_test

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	stdnet "net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/net"
)

func stdEnds(t *testing.T, task *core.Task) (client, server *net.Conn) {
	ln, err := net.Listen(task, "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	client, err = net.Dial("tcp", ln.Addr().String()).Await(task)
	require.NoError(t, err)
	server, err = ln.Accept().Await(task)
	require.NoError(t, err)
	return client, server
}

func TestStdCarriesTheStandardCodecs(t *testing.T) {
	want := map[string]string{"text": strings.Repeat("percore ", 50_000)}
	contract.Run(t, func(t *testing.T, task *core.Task) {
		client, server := stdEnds(t, task)
		defer client.Close()
		defer server.Close()
		sender := task.Go(func(task *core.Task) error {
			std := client.Std(task)
			w := bufio.NewWriter(std)
			_, _ = w.WriteString("GET /next HTTP/1.1\r\nHost: example.test\r\n\r\n")
			zip, _ := gzip.NewWriterLevel(w, gzip.NoCompression)
			return errors.Join(json.NewEncoder(zip).Encode(want), zip.Close(), w.Flush(), std.(interface{ CloseWrite() error }).CloseWrite())
		})

		r := bufio.NewReader(server.Std(task))
		request, err := http.ReadRequest(r)
		require.NoError(t, err)
		assert.Equal(t, "example.test/next", request.Host+request.URL.Path)
		unzip, err := gzip.NewReader(r)
		require.NoError(t, err)
		var got map[string]string
		values := json.NewDecoder(unzip)
		require.NoError(t, values.Decode(&got))
		assert.True(t, want["text"] == got["text"])
		assert.Equal(t, io.EOF, values.Decode(&got))
		_, err = sender.Join().Await(task)
		assert.NoError(t, err)
	})
}

func TestStdReadEndsWithADeadlineOrAnAbort(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		client, server := stdEnds(t, task)
		defer client.Close()
		std := server.Std(task)
		defer std.Close()
		reader := task.Go(func(task *core.Task) error {
			_, err := io.ReadAll(client.Std(task))
			return err
		})
		require.NoError(t, std.SetReadDeadline(time.Now().Add(time.Millisecond)))
		_, err := std.Read(make([]byte, 1))
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
		reader.Abort()
		_, err = reader.Join().Await(task)
		assert.ErrorIs(t, err, context.Canceled)
	})
}

// useEveryMethod calls std's methods, and returns the errors of those that need its task.
func useEveryMethod(std stdnet.Conn) []error {
	_, _ = std.LocalAddr(), std.RemoteAddr()
	_, _, _ = std.SetDeadline(time.Time{}), std.SetReadDeadline(time.Time{}), std.SetWriteDeadline(time.Time{})
	_, readErr := std.Read(make([]byte, 1))
	_, writeErr := std.Write([]byte("x"))
	handshakeErr := tls.Client(std, &tls.Config{ServerName: "example.test"}).Handshake()
	return []error{readErr, writeErr, handshakeErr, std.(interface{ CloseWrite() error }).CloseWrite()}
}

//percore:ok this is the misuse under test
func TestStdAwayFromItsFunctionNamesTheRemedy(t *testing.T) {
	var late []stdnet.Conn
	check := func(t *testing.T, std stdnet.Conn) {
		for _, err := range useEveryMethod(std) {
			assert.ErrorContains(t, err, "Conn.HandOff")
		}
	}
	coretest.RunConfig(t, core.Config{Cores: 2}, func(t *testing.T, task *core.Task) {
		client, server := stdEnds(t, task)
		defer client.Close()
		std := client.Std(task)
		late = append(late, std)
		assert.NotImplements(t, (*syscall.Conn)(nil), std)
		onGoroutine(t, task, func() error { check(t, std); return nil })
		for _, c := range task.Core().Runtime().Cores() {
			mustAwait(t, task, c.Go(func(*core.Task) error { check(t, std); return nil }).Join())
		}
		check(t, mustAwait(t, task, core.Async(func(task *core.Task) (stdnet.Conn, error) { return client.Std(task), nil })))
		task.Go(echoStream(server))
		pingStream(t, task, client)
	})
	for _, std := range late { // whose runtimes have stopped
		check(t, std)
		assert.ErrorIs(t, std.SetDeadline(time.Now()), net.ErrClosed)
		assert.ErrorIs(t, std.Close(), net.ErrClosed)
	}
}

func TestStdTakesDeadlinesFromAGoroutineInOrder(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		client, server := stdEnds(t, task)
		defer client.Close()
		task.Go(echoStream(server))
		std := client.Std(task)
		time.AfterFunc(time.Millisecond, func() { _ = std.SetReadDeadline(time.Now()) })
		_, err := std.Read(make([]byte, 1))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)

		set := make(chan error)
		go func() { set <- std.SetDeadline(time.Now()) }()
		require.NoError(t, errors.Join(<-set, std.SetDeadline(time.Time{}))) //percore:ok the core must not turn in between
		letCoreTurn(t, task)
		pingStream(t, task, client)
	})
}

//percore:ok this is the misuse under test
func TestStdSurvivesLibrariesThatStartGoroutines(t *testing.T) {
	backend := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer backend.Close()
	target, err := url.Parse(backend.URL)
	require.NoError(t, err)
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		client, server := stdEnds(t, task)
		defer closeStreams(client, server)
		post := core.Spawn(task, client.Write([]byte("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 100000\r\n\r\n"+strings.Repeat("x", 100_000))))
		request, err := http.ReadRequest(bufio.NewReader(server.Std(task)))
		require.NoError(t, err)
		proxy := httputil.NewSingleHostReverseProxy(target)
		proxy.ErrorHandler = func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure }
		proxy.ServeHTTP(httptest.NewRecorder(), request)
		assert.ErrorContains(t, err, "Conn.HandOff")
		post.Abort()
		_, _ = post.Join().Await(task)

		std := client.Std(task)
		transport := &http.Transport{DialContext: func(context.Context, string, string) (stdnet.Conn, error) { return std, nil }}
		_, err = (&http.Client{Transport: transport}).Get(backend.URL)
		assert.ErrorContains(t, err, "Conn.HandOff")
	})
}

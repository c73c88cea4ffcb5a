package web_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/internal/testkit/testcert"
	"github.com/percore/percore/web"
)

// application uses much of what net/http offers a handler.
func application(t *testing.T) http.Handler {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "big.txt"), []byte(strings.Repeat("0123456789", 30000)), 0o600))
	router := chi.NewRouter()
	router.Use(middleware.Recoverer, middleware.Compress(1), middleware.Timeout(patience))
	router.Get("/chi/{id}", func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, chi.URLParam(r, "id")) })

	mux := http.NewServeMux()
	mux.Handle("/chi/", router)
	mux.Handle("/files/", http.StripPrefix("/files", http.FileServer(http.Dir(dir))))
	mux.HandleFunc("/dump/{rest...}", func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, "<html>%s %q %#v %s %s %v %v %v %d %q %v %v", r.Method, r.RequestURI, *r.URL, r.PathValue("rest"),
			r.Proto, r.Host, r.Header, r.TransferEncoding, r.ContentLength, body, err, r.Trailer)
	})
	mux.HandleFunc("/trailer", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Trailer", "a")
		w.Header()["Content-Type"] = nil
		w.WriteHeader(http.StatusAccepted)
		w.Header().Set("Late", "dropped")
		_, _ = io.WriteString(w, "body")
		w.Header().Set("A", "1")
		w.Header().Set(http.TrailerPrefix+"B", "2")
	})
	mux.HandleFunc("/errors", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "2")
		_, _ = io.WriteString(w, "ok")
		_, err := io.WriteString(w, "more")
		assert.ErrorIs(t, err, http.ErrContentLength)
	})
	mux.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) {
		for size := 1; size < 60000; size *= 3 {
			_, _ = w.Write(pattern.At(size, size))
		}
	})
	return mux
}

func TestStandardHandlersAnswerAsUnderNetHTTP(t *testing.T) {
	app := application(t)
	reference := httptest.NewServer(app)
	t.Cleanup(reference.Close)
	eachSite(t, func(s site) {
		ours, theirs := s.dial(s.start(&web.Server{Handler: web.Standard(app)})), s.dial(reference.Listener.Addr().String())
		for _, request := range []string{
			"GET /dump/a-b_c.d?x=1 HTTP/1.1\nHost: a:1\nx-ab: 1\nX-AB: 2\n\n",
			"GET /dump/a%2Fb%20c? HTTP/1.1\nHost: a\n\n",
			"GET http://a/dump/ HTTP/1.1\nHost: a\n\n",
			"PUT /dump/ HTTP/1.1\nHost: a\nContent-Length: 3\n\nabc",
			"PUT /dump/ HTTP/1.1\nHost: a\nTrailer: sum\nTransfer-Encoding: chunked\n\n1\na\n0\nSum: 1\n\n",
			"GET /chi/7 HTTP/1.1\nHost: a\n\n",
			"GET /files/big.txt HTTP/1.1\nHost: a\n\n",
			"GET /files/big.txt HTTP/1.1\nHost: a\nRange: bytes=5-200000\n\n",
			"GET /files/../trailer HTTP/1.1\nHost: a\n\n",
			"GET /files/none HTTP/1.1\nHost: a\n\n",
			"GET /trailer HTTP/1.1\nHost: a\n\n",
			"GET /large HTTP/1.1\nHost: a\n\n",
			"GET /errors HTTP/1.1\nHost: a\n\n",
		} {
			want, wantBody := theirs.say(request).response()
			got := ours.say(request).expect(want.StatusCode, wantBody)
			want.Header.Del("Date")
			got.Header.Del("Date")
			assert.Equal(s, want.Header, got.Header, request)
			assert.Equal(s, want.Trailer, got.Trailer, request)
		}
		_, metrics := s.dial(s.start(&web.Server{Handler: web.Standard(promhttp.Handler())})).say(get).response()
		assert.Contains(s, metrics, "go_goroutines")
	})
}

func TestStandardHandlersMayWaitForEachOther(t *testing.T) {
	eachSite(t, func(s site) {
		const clients = 40
		var all sync.WaitGroup
		all.Add(clients)
		address := s.serveStandard(func(http.ResponseWriter, *http.Request) { all.Done(); all.Wait() })
		var lines []*line
		for range clients {
			lines = append(lines, s.dial(address))
		}
		for _, l := range lines {
			l.say(get)
		}
		for _, l := range lines {
			l.expect(200, "")
		}
	})
}

func TestStandardHandlerFlushesAndHearsItsClientLeave(t *testing.T) {
	eachSite(t, func(s site) {
		ended := make(chan error, 1)
		client := s.dial(s.serveStandard(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Link", "</a>")
			w.WriteHeader(http.StatusEarlyHints)
			_, _ = io.WriteString(w, "data: 1")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
			ended <- http.NewResponseController(w).Flush()
		})).say(get)
		client.hear("HTTP/1.1 103 Early Hints\nLink: </a>\n\n").head()
		require.NoError(s, client.hear("7\ndata: 1\n").Close())
		assert.ErrorIs(s, receive(s.T, ended), web.ErrClientGone)
	})
}

func TestStandardHandlerSetsDeadlines(t *testing.T) {
	eachSite(t, func(s site) {
		failed := make(chan error, 1)
		address := s.serveStandard(func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			assert.NoError(s, control.EnableFullDuplex())
			assert.NoError(s, control.SetReadDeadline(time.Now().Add(brief)))
			_, err := io.ReadAll(r.Body)
			if err == nil {
				assert.NoError(s, control.SetWriteDeadline(time.Now().Add(brief)))
			}
			for err == nil {
				_, err = w.Write(pattern.At(0, 50<<10))
			}
			failed <- err
		})
		for _, request := range []string{post + "Content-Length: 1\n\n", get} {
			client := s.dial(address).say(request)
			assert.ErrorIs(s, receive(s.T, failed), os.ErrDeadlineExceeded)
			client.reset()
		}
	})
}

func TestStandardPanicAndLateUseAreContained(t *testing.T) {
	eachSite(t, func(s site) {
		late := make(chan func() []error, 1)
		client := s.dial(s.serveStandard(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				panic("oops")
			}
			late <- func() []error {
				_, readErr := r.Body.Read(make([]byte, 1))
				_, writeErr := w.Write([]byte("a"))
				return []error{readErr, writeErr, r.Context().Err()}
			}
		}))
		client.say(post+"Content-Length: 1\n\na").expect(200, "")
		for _, err := range receive(s.T, late)() {
			assert.Error(s, err)
		}
		assert.Equal(s, 500, client.say(get).status())
	})
}

func TestStandardReverseProxyStreamsAndShowsACut(t *testing.T) {
	eachSite(t, func(s site) {
		origin := s.puppet()
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: origin.address()})
		proxy.Transport = s.httpClient().Transport
		body := strings.Repeat("a", 100<<10)
		client := s.dial(s.start(&web.Server{Handler: web.Standard(proxy)})).say(post + "Content-Length: 102400\n\n" + body)
		server := origin.accept()
		server.head()
		server.hear(body).say("HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n1\nb\n")
		client.head()
		client.hear("1\nb\n")
		require.NoError(s, server.Close())
		assert.Empty(s, client.hearClosed())
	})
}

func TestWebSocketsWorkOnTheServerAndThroughTheProxy(t *testing.T) {
	cert := testcert.New()
	echo := web.Standard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		for err == nil {
			var message []byte
			_, message, err = conn.Read(r.Context())
			if err == nil {
				err = conn.Write(r.Context(), websocket.MessageBinary, message)
			}
		}
	}))
	eachSite(t, func(s site) {
		plain := s.start(&web.Server{Handler: echo})
		client := s.httpClient()
		client.Transport.(*http.Transport).TLSClientConfig = cert.Client
		ctx, cancel := context.WithTimeout(s.Context(), patience)
		defer cancel()
		for _, address := range []string{"ws://" + plain, "ws://" + s.proxyTo(plain), "wss://" + s.start(&web.Server{Handler: echo, TLS: cert.Server})} {
			conn, _, err := websocket.Dial(ctx, address, &websocket.DialOptions{HTTPClient: client})
			require.NoError(s, err, address)
			require.NoError(s, conn.Write(ctx, websocket.MessageBinary, pattern.At(0, 30000)))
			_, message, err := conn.Read(ctx)
			require.NoError(s, err)
			assert.Equal(s, pattern.At(0, 30000), message)
			assert.NoError(s, conn.Close(websocket.StatusNormalClosure, ""))
		}
	})
}

func TestHijackedConnectionKeepsEarlyBytes(t *testing.T) {
	eachSite(t, func(s site) {
		client := s.dial(s.serveStandard(func(w http.ResponseWriter, r *http.Request) {
			conn, buffered, err := http.NewResponseController(w).Hijack()
			if assert.NoError(s, err) {
				defer conn.Close()
				_, _ = io.WriteString(conn, r.URL.Host+" ")
				_, _ = io.Copy(conn, buffered)
			}
		}))
		client.say("CONNECT b:1 HTTP/1.1\nHost: b:1\n\nearly").hear("b:1 early")
	})
}

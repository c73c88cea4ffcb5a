package serve

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/percore/percore/bench/internal/payload"
	"github.com/percore/percore/core"
	pcnet "github.com/percore/percore/net"
	"github.com/percore/percore/proxy"
	"github.com/percore/percore/web"
)

// largeBody returns what answers every request, or nil if that is its path.
func (s *Spec) largeBody() (body []byte, length string) {
	if s.MessageSize <= payload.MaxPath {
		return nil, ""
	}
	return payload.At(0, s.MessageSize), strconv.Itoa(s.MessageSize)
}

func (s *Spec) coreHandler() web.Handler {
	large, length := s.largeBody()
	return web.HandlerFunc(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
		w.Header().Set("Content-Type", "text/plain")
		body := large
		if body == nil {
			body = r.AppendPath(w.AvailableBuffer())
		} else {
			w.Header().Set("Content-Length", length)
		}
		_, err := w.Write(body).Await(t)
		return err
	})
}

func (s *Spec) standardHandler() http.Handler {
	large, length := s.largeBody()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		if large == nil {
			_, _ = io.WriteString(w, r.URL.Path)
			return
		}
		w.Header().Set("Content-Length", length)
		_, _ = w.Write(large)
	})
}

// WebServer returns percore's server for the HTTP workload that s describes.
func (s *Spec) WebServer() *web.Server {
	// Every round ends with resets, which are not worth a line each.
	server := &web.Server{Handler: s.coreHandler(), Logger: slog.New(slog.DiscardHandler)}
	if s.StandardHandler {
		server.Handler = web.Standard(s.standardHandler())
	}
	if s.HTTPS {
		server.TLS = serverTLS()
	}
	return server
}

// ServeHTTP listens on address, tells listens where, and runs server there.
func ServeHTTP(t *core.Task, address string, listens func(pcnet.Addr), server *web.Server) error {
	ln, err := pcnet.Listen(t, "tcp", address)
	if err != nil {
		return err
	}
	defer ln.Close()
	listens(ln.Addr())
	return server.Serve(t, ln)
}

// runProxy runs what "percore proxy --http" runs.
func (s Spec) runProxy(ctx context.Context, ready func(func() Status)) error {
	l := proxy.Listener{Address: s.Listen, HTTP: true, Pool: proxy.Pool{Upstreams: []proxy.Upstream{{Address: s.Upstream}}}}
	config := proxy.Config{Backend: core.Backend(s.Server), Cores: s.Cores, NoSpin: s.Spin == 0}
	if s.HTTPS {
		l.Certificates = []proxy.Certificate{{CertFile: s.CertFile}}
	}
	if s.AccessLog {
		config.AccessLog.Output = s.LogFile
	}
	config.Listeners = []proxy.Listener{l}
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	p, err := proxy.New(config, proxy.Options{Logger: logger})
	if err != nil {
		return err
	}
	ready(func() Status { return Status{Address: p.Addrs()[0].String(), Backend: config.Backend} })
	return p.Run(ctx)
}

// serveStandardHTTP serves on ln with net/http, until ln is closed.
func (s *Spec) serveStandardHTTP(ln net.Listener) error {
	server := &http.Server{Handler: s.standardHandler(), ErrorLog: log.New(io.Discard, "", 0)}
	if s.Workload.Relayed() {
		server.Handler = s.standardProxy(server.ErrorLog)
	}
	if s.AccessLog {
		file, err := os.Create(s.LogFile)
		if err != nil {
			return err
		}
		defer file.Close()
		buffered := bufio.NewWriterSize(file, 64<<10) // the handler's lock guards it
		server.Handler = logged(server.Handler, slog.New(slog.NewJSONHandler(buffered, nil)))
	}
	if s.HTTPS {
		ln = tls.NewListener(ln, serverTLS())
	}
	return server.Serve(ln)
}

// standardProxy keeps every upstream connection, and pools its buffers: by
// default httputil does neither.
func (s *Spec) standardProxy(errorLog *log.Logger) http.Handler {
	const plenty = 1 << 20
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme = "http"
			r.Out.URL.Host = s.Upstream
		},
		Transport:  &http.Transport{MaxIdleConnsPerHost: plenty, DisableCompression: true},
		BufferPool: new(copyBuffers),
		ErrorLog:   errorLog,
	}
}

type copyBuffers struct{ pool sync.Pool }

type copyBuffer = [128 << 10]byte

func (b *copyBuffers) Put(p []byte) { b.pool.Put((*copyBuffer)(p)) }

func (b *copyBuffers) Get() []byte {
	buf, ok := b.pool.Get().(*copyBuffer)
	if !ok {
		buf = new(copyBuffer)
	}
	return buf[:]
}

func logged(next http.Handler, logger *slog.Logger) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		start := time.Now()
		next.ServeHTTP(w, r)
		logger.LogAttrs(r.Context(), slog.LevelInfo, "request", slog.String("client", r.RemoteAddr),
			slog.String("method", r.Method), slog.String("target", r.RequestURI), slog.Duration("took", time.Since(start)))
	})
}

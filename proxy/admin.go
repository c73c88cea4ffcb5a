package proxy

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	stdnet "net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/percore/percore/internal/snapshot"
	"github.com/percore/percore/metrics"
)

// An adminServer runs on ordinary goroutines, so that it answers while a core is stalled.
type adminServer struct {
	proxy    *Proxy
	endpoint endpoint
	listener stdnet.Listener
	server   http.Server
	warning  throttle

	// start begins to serve, if that has not happened, and accepting ends with that.
	start       func()
	accepting   sync.WaitGroup
	connections atomic.Int64
	shared      atomic.Bool // another process may hold the socket
}

// serveAdmin uses the inherited socket, if there is one. Its clients are left to
// its other holder until start.
func (p *Proxy) serveAdmin(config Admin, inherited *os.File) (*adminServer, error) {
	e, _ := parseEndpoint(config.Address)
	var ln stdnet.Listener
	var err error
	if inherited != nil {
		ln, err = stdnet.FileListener(inherited)
	} else {
		ln, err = p.listenAdmin(e)
	}
	if err != nil {
		return nil, fmt.Errorf("admin endpoint: %w", err)
	}
	a := &adminServer{proxy: p, endpoint: e, listener: ln}
	a.server = http.Server{
		Handler:        p.adminHandler(config),
		ReadTimeout:    10 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       log.New(a, "", 0),
		ConnState:      a.countConnections,
	}
	a.start = sync.OnceFunc(func() { a.accepting.Go(a.serve) })
	if inherited == nil {
		a.start()
	}
	a.shared.Store(inherited != nil)
	p.log.Info("serving the admin endpoint", "address", ln.Addr().String())
	return a, nil
}

func (a *adminServer) serve() {
	if err := a.server.Serve(a.listener); err != http.ErrServerClosed && !errors.Is(err, stdnet.ErrClosed) {
		a.proxy.log.Error("the admin endpoint has failed", "error", err)
	}
}

// successorPatience is how long a predecessor may take to give up the admin address.
const successorPatience = 5 * time.Second

// listenAdmin binds e, which a predecessor that is draining gives up when asked.
func (p *Proxy) listenAdmin(e endpoint) (stdnet.Listener, error) {
	network, address := e.dialArgs()
	if ip, _ := netip.ParseAddr(e.host); ip.Is4() {
		network = "tcp4" // or the standard library takes 0.0.0.0 for both families
	}
	for began := p.uptime(); ; {
		removeStaleSocket(p.world, e)
		ln, err := stdnet.Listen(network, address)
		if !errors.Is(err, syscall.EADDRINUSE) {
			return ln, err
		}
		if request, err := stdnet.Dial("unix", successorSocket(e)); err == nil {
			_ = request.SetReadDeadline(time.Now().Add(successorPatience))
			_, _ = request.Read(make([]byte, 1)) // it is closed once the address is free
			request.Close()
			return stdnet.Listen(network, address)
		}
		if p.uptime()-began >= bindPatience || !p.sleep(p.serving, bindPause) {
			return nil, err
		}
	}
}

// successorSocket names the abstract socket at which the admin address e is asked for.
func successorSocket(e endpoint) string {
	_, address := e.dialArgs()
	if e.path != "" && e.path[0] != '@' {
		address, _ = filepath.Abs(e.path)
	}
	return fmt.Sprintf("@percore-admin-%x", sha256.Sum256([]byte(address)))
}

// offerAddress lets a successor have the admin address. Until one asks for it,
// the endpoint goes on answering for the proxy that drains.
func (a *adminServer) offerAddress() {
	p := a.proxy
	if a.endpoint.path == "" && a.endpoint.port == 0 {
		return
	}
	requests, err := stdnet.Listen("unix", successorSocket(a.endpoint))
	if err != nil {
		p.log.Warn("cannot offer the admin address to a successor", "error", err)
		return
	}
	context.AfterFunc(p.alive, func() { requests.Close() })
	p.background.Go(func() {
		request, err := requests.Accept()
		requests.Close()
		if err != nil {
			return
		}
		defer request.Close()
		a.listener.Close()
		a.server.SetKeepAlivesEnabled(false)
		p.log.Info("left the admin address to a successor")
	})
}

// Write takes the HTTP server's complaints.
func (a *adminServer) Write(line []byte) (int, error) {
	if a.warning.allow(realClock) {
		a.proxy.log.Warn("trouble on the admin endpoint", "error", strings.TrimSpace(string(line)))
	}
	return len(line), nil
}

func (p *Proxy) adminHandler(config Admin) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collector{p},
		metrics.NewCollector(p.runtime),
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	access := metrics.LoopbackOnly
	if config.RemoteDebug {
		access = metrics.Anyone
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !p.ready.Load() {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	inspector := metrics.NewInspector(p.runtime, access)
	mux.HandleFunc("/debug/percore", func(w http.ResponseWriter, r *http.Request) {
		inspector.ServeHTTP(w, r.WithContext(snapshot.WithProxy(r.Context(), p.status)))
	})
	if p.options.Profiler != nil {
		mux.Handle("/debug/pprof/", metrics.Guard(access, p.options.Profiler))
	}
	return mux
}

package proxy

import (
	"fmt"
	"log"
	stdnet "net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/percore/percore/metrics"
)

// An adminServer runs on ordinary goroutines, so that it answers while a core is stalled.
type adminServer struct {
	proxy   *Proxy
	addr    stdnet.Addr
	server  http.Server
	warning throttle
}

func (p *Proxy) serveAdmin(config Admin) (*adminServer, error) {
	e, _ := parseEndpoint(config.Address)
	removeStaleSocket(e)
	ln, err := stdnet.Listen(e.dialArgs())
	if err != nil {
		return nil, fmt.Errorf("admin endpoint: %w", err)
	}
	a := &adminServer{proxy: p, addr: ln.Addr()}
	a.server = http.Server{
		Handler:        p.adminHandler(config),
		ReadTimeout:    10 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       log.New(a, "", 0),
	}
	p.background.Go(func() {
		if err := a.server.Serve(ln); err != http.ErrServerClosed {
			p.log.Error("the admin endpoint has failed", "error", err)
		}
	})
	p.log.Info("serving the admin endpoint", "address", a.addr.String())
	return a, nil
}

// Write takes the HTTP server's complaints.
func (a *adminServer) Write(line []byte) (int, error) {
	if a.warning.allow() {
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
	mux.Handle("/debug/percore", metrics.NewInspector(p.runtime, access))
	if p.options.Profiler != nil {
		mux.Handle("/debug/pprof/", metrics.Guard(access, p.options.Profiler))
	}
	return mux
}

package metrics_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/percore/percore/core"
	"github.com/percore/percore/metrics"
)

func Example() {
	rt, err := core.Start(core.Config{Cores: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rt.Shutdown(context.Background()) }()

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(rt))
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("/debug/percore", metrics.NewInspector(rt, metrics.LoopbackOnly))
	mux.Handle("/debug/pprof/", metrics.Guard(metrics.LoopbackOnly, http.HandlerFunc(pprof.Index)))

	// A program would now call: go http.ListenAndServe(":9090", mux)
	for _, path := range []string{"/metrics", "/debug/percore", "/debug/pprof/"} {
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, httptest.NewRequest("GET", path, nil)) // as if from another machine
		fmt.Println(path, response.Code)
	}
	// Output:
	// /metrics 200
	// /debug/percore 403
	// /debug/pprof/ 403
}

// Httpserver answers every request with its path as the body.
package main

import (
	"context"
	"flag"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web"
)

// onCore is a core handler: it awaits, and must not block.
func onCore(t *core.Task, w web.ResponseWriter, r web.Request) error {
	w.Header().Set("Content-Type", "text/plain")
	_, err := w.Write(r.AppendPath(w.AvailableBuffer())).Await(t)
	return err
}

// onGoroutine is a standard handler, which may do as it likes.
func onGoroutine(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, r.URL.Path)
}

var handlers = map[string]web.Handler{
	"core":     web.HandlerFunc(onCore),
	"standard": web.Standard(http.HandlerFunc(onGoroutine)),
}

func main() {
	var config core.Config
	address := flag.String("listen", "127.0.0.1:8080", "`address` to listen on")
	kind := flag.String("handlers", "core", "core or standard")
	flag.TextVar(&config.Backend, "backend", config.Backend, "auto, io_uring or epoll")
	flag.IntVar(&config.Cores, "cores", 0, "number of cores (default one for each CPU)")
	flag.Parse()
	server := &web.Server{Handler: handlers[*kind]}
	if server.Handler == nil {
		log.Fatalf("--handlers is %q: want core or standard", *kind)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := core.Run(ctx, config, func(t *core.Task) error { // on every core
		ln, err := net.Listen(t, "tcp", *address)
		if err != nil {
			return err
		}
		if t.Core().Index() == 0 {
			log.Printf("listening on %s with %s", ln.Addr(), t.Core().Runtime().Backend().Name)
		}
		return server.Serve(t, ln)
	})
	if err != nil {
		log.Fatal(err)
	}
}

// Httpproxy is an HTTP/1.1 reverse proxy for one upstream.
//
//	httpproxy --listen 127.0.0.1:7080 --to 127.0.0.1:8080
//
// The parsers of net/http run on the cores unchanged, and each core keeps its own
// upstream connections alive, without a lock. Bodies are streamed both ways at
// once. It does not tunnel: CONNECT is refused, and Upgrade is not passed on.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	stdnet "net"
	"syscall"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

func main() {
	var config core.Config
	address := flag.String("listen", "127.0.0.1:7080", "`address` to listen on")
	to := flag.String("to", "", "`address` of the upstream (required)")
	flag.TextVar(&config.Backend, "backend", config.Backend, "auto, io_uring or epoll")
	flag.IntVar(&config.Cores, "cores", 0, "number of cores (default one for each CPU)")
	flag.Parse()
	if _, _, err := stdnet.SplitHostPort(*to); err != nil {
		log.Fatalf("--to needs the upstream as host:port, not %q", *to)
	}

	log.Fatal(core.Run(context.Background(), config, func(t *core.Task) error { // on every core
		ln, err := net.Listen(t, "tcp", *address)
		if err != nil {
			return err
		}
		defer ln.Close()
		if t.Core().Index() == 0 {
			log.Println("listening on", ln.Addr())
		}
		return accept(t, ln, &pool{address: *to})
	}))
}

func accept(t *core.Task, ln *net.Listener, upstreams *pool) error {
	for {
		conn, err := ln.Accept().Await(t)
		if err == nil {
			t.Go(func(t *core.Task) error { return serve(t, newPeer(conn), upstreams) })
		} else if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
			_, err = core.Sleep(100 * time.Millisecond).Await(t) // until a client leaves
		}
		if err != nil {
			return err
		}
	}
}

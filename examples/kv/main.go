// Kv is a key-value store in memory that redis-cli and redis-benchmark can talk
// to. It knows GET, SET, DEL, PING and ECHO.
//
// Each core owns the keys that hash to it, in a plain map. The core that accepts
// a client sends the owners their parts of each pipeline over a mesh, and answers
// the whole pipeline with one write. Commands on one key keep their order; those
// of a pipeline that go to different cores take effect in any order.
package main

import (
	"context"
	"flag"
	"log"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

func main() {
	var config core.Config
	address := flag.String("listen", "127.0.0.1:7379", "`address` to listen on")
	flag.TextVar(&config.Backend, "backend", config.Backend, "auto, io_uring or epoll")
	flag.IntVar(&config.Cores, "cores", 0, "number of cores (default one for each CPU)")
	flag.Parse()

	log.Fatal(run(context.Background(), config, *address, func(addr net.Addr) { log.Println("listening on", addr) }))
}

// run serves until ctx is done.
func run(ctx context.Context, config core.Config, address string, listening func(net.Addr)) error {
	rt, err := core.Start(config)
	if err != nil {
		return err
	}
	db := newStore(rt)
	return rt.Run(ctx, func(t *core.Task) error { // on every core
		db.startShard(t)
		ln, err := net.Listen(t, "tcp", address)
		if err != nil {
			return err
		}
		defer ln.Close()
		if t.Core().Index() == 0 {
			listening(ln.Addr())
		}
		for {
			conn, err := ln.Accept().Await(t)
			if err != nil {
				return err
			}
			t.Go(func(t *core.Task) error { return serve(t, conn, db) })
		}
	})
}

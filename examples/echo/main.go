// Echo is a TCP server that sends back what it receives.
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
	address := flag.String("listen", "127.0.0.1:7000", "`address` to listen on")
	flag.TextVar(&config.Backend, "backend", config.Backend, "auto, io_uring or epoll")
	flag.IntVar(&config.Cores, "cores", 0, "number of cores (default one for each CPU)")
	flag.Parse()

	log.Fatal(core.Run(context.Background(), config, func(t *core.Task) error { // on every core
		ln, err := net.Listen(t, "tcp", *address)
		if err != nil {
			return err
		}
		if t.Core().Index() == 0 {
			log.Printf("listening on %s with %s", ln.Addr(), t.Core().Runtime().Backend().Name)
		}
		return net.ServeConfig{}.ServeListener(t, ln, echo)
	}))
}

func echo(t *core.Task, conn *net.Conn) error {
	for {
		buf, err := conn.Receive().Await(t)
		if err != nil {
			return err
		}
		_, err = conn.Write(buf.Bytes()).Await(t)
		buf.Release()
		if err != nil {
			return err
		}
	}
}

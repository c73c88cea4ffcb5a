// Parked is an echo server that also holds many sleepers and makes garbage. As
// a contender for percore bench, it shows what the collector does to latency.
package main

import (
	"context"
	"flag"
	"log"
	stdnet "net"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/bench/serve"
	"github.com/percore/percore/net"
)

var (
	address = flag.String("listen", "127.0.0.1:7000", "`address` to listen on")
	kind    = flag.String("kind", "tasks", "what sleeps: tasks, futures, or goroutines beside Go's net")
	count   = flag.Int("count", 100_000, "number of sleepers")
	garbage = flag.Int("garbage", 4096, "`bytes` allocated for each request")
)

// reply returns a copy of request that has cost the garbage asked for.
func reply(request []byte) []byte { return append(make([]byte, 0, *garbage), request...) }

func main() {
	flag.Parse()
	switch *kind {
	case "goroutines":
		log.Fatal(standard())
	case "tasks", "futures":
		// The benchmark stops a server between its rounds, which looks like a stall.
		log.Fatal(core.Run(context.Background(), core.Config{Cores: 1, Spin: -1, StallThreshold: -1}, onCore))
	}
	log.Fatalf("unknown kind %q: want tasks, futures or goroutines", *kind)
}

func onCore(t *core.Task) error {
	for range *count {
		if *kind == "futures" {
			core.Spawn(t, core.Sleep(time.Hour))
			continue
		}
		t.Go(func(t *core.Task) error {
			_, err := core.Sleep(time.Hour).Await(t)
			return err
		})
	}
	if _, err := t.Go(func(*core.Task) error { return nil }).Join().Await(t); err != nil { // all have started
		return err
	}
	return serve.Accept(t, *address, func(net.Addr) {}, func(t *core.Task, conn *net.Conn) error {
		defer conn.Close()
		for buf := make([]byte, 4096); ; {
			n, err := conn.Read(buf).Await(t)
			if err != nil {
				return err
			}
			if _, err := conn.Write(reply(buf[:n])).Await(t); err != nil {
				return err
			}
		}
	})
}

func standard() error {
	for range *count {
		go time.Sleep(time.Hour)
	}
	ln, err := stdnet.Listen("tcp", *address)
	for err == nil {
		var conn stdnet.Conn
		if conn, err = ln.Accept(); err == nil {
			go echo(conn)
		}
	}
	return err
}

func echo(conn stdnet.Conn) {
	defer conn.Close()
	for buf := make([]byte, 4096); ; {
		n, err := conn.Read(buf)
		if err != nil {
			return
		}
		if _, err := conn.Write(reply(buf[:n])); err != nil {
			return
		}
	}
}

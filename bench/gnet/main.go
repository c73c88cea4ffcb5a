// Gnet is an echo server on github.com/panjf2000/gnet, as a contender for
// percore bench. It is a module of its own, so that percore does not depend on gnet.
//
//	go build -C bench/gnet -o /tmp/gnet-echo .
//	percore bench --workload echo --command 'gnet=/tmp/gnet-echo --port {port} --cores {cores}'
package main

import (
	"flag"
	"fmt"
	"log"

	"github.com/panjf2000/gnet/v2"
)

type echo struct{ gnet.BuiltinEventEngine }

func (*echo) OnTraffic(conn gnet.Conn) gnet.Action {
	data, err := conn.Next(-1)
	if err == nil {
		_, err = conn.Write(data)
	}
	if err != nil {
		return gnet.Close
	}
	return gnet.None
}

func main() {
	port := flag.Int("port", 7000, "port on 127.0.0.1")
	cores := flag.Int("cores", 1, "number of event loops")
	flag.Parse()
	// With ReusePort each loop accepts for itself, so one core runs one thread.
	log.Fatal(gnet.Run(new(echo), fmt.Sprint("tcp://127.0.0.1:", *port),
		gnet.WithNumEventLoop(*cores), gnet.WithReusePort(true), gnet.WithTCPNoDelay(gnet.TCPNoDelay)))
}

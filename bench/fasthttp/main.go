// Fasthttp is an HTTP server and reverse proxy on github.com/valyala/fasthttp, as a
// contender for percore bench. It is a module of its own, so that percore does not
// depend on fasthttp.
//
//	go build -C bench/fasthttp -o /tmp/fasthttp .
//	percore bench --workload http --command 'fasthttp=/tmp/fasthttp --port {port}'
//	percore bench --workload http-proxy --command 'fasthttp=/tmp/fasthttp --port {port} --upstream {upstream}'
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/valyala/fasthttp"
)

// serve answers with the request's path, or with large if there is one.
func serve(large []byte) fasthttp.RequestHandler {
	return func(ctx *fasthttp.RequestCtx) {
		ctx.SetContentType("text/plain")
		if large != nil {
			ctx.Response.SetBodyRaw(large)
		} else {
			ctx.SetBody(ctx.Path())
		}
	}
}

func forward(address string) fasthttp.RequestHandler {
	const plenty = 1 << 20
	client := &fasthttp.HostClient{Addr: address, MaxConns: plenty, DisablePathNormalizing: true, NoDefaultUserAgentHeader: true}
	return func(ctx *fasthttp.RequestCtx) {
		ctx.Request.URI().SetScheme("http") // the client may have spoken TLS
		if err := client.Do(&ctx.Request, &ctx.Response); err != nil {
			ctx.Error(err.Error(), fasthttp.StatusBadGateway)
		}
	}
}

func main() {
	port := flag.Int("port", 8080, "port on 127.0.0.1")
	upstream := flag.Int("upstream", 0, "port on 127.0.0.1 to forward to")
	cert := flag.String("cert", "", "`file` with a certificate and its key, for TLS")
	body := flag.String("body", "", "`file` that answers every request")
	flag.Parse()

	server := &fasthttp.Server{Handler: serve(nil), NoDefaultServerHeader: true, Logger: log.New(io.Discard, "", 0)}
	if *upstream != 0 {
		server.Handler = forward(fmt.Sprint("127.0.0.1:", *upstream))
	} else if *body != "" {
		large, err := os.ReadFile(*body)
		if err != nil {
			log.Fatal(err)
		}
		server.Handler = serve(large)
	}
	address := fmt.Sprint("127.0.0.1:", *port)
	if *cert != "" {
		log.Fatal(server.ListenAndServeTLS(address, *cert, *cert))
	}
	log.Fatal(server.ListenAndServe(address))
}

package web_test

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web"
)

// A server with a core handler and a standard one, and a client that calls both.
func Example() {
	var mux web.Mux
	mux.HandleFunc("GET /hello/{name}", func(t *core.Task, w web.ResponseWriter, r web.Request) error {
		_, err := w.WriteString("hello, " + r.PathValue("name")).Await(t)
		return err
	})
	mux.Handle("/old/", web.Standard(http.RedirectHandler("/hello/again", http.StatusSeeOther)))

	err := core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		ln, err := net.Listen(t, "tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer ln.Close()
		t.Go(func(t *core.Task) error { return (&web.Server{Handler: &mux}).Serve(t, ln) })

		var client web.Client
		defer client.Close()
		for _, path := range []string{"/hello/world", "/old/page"} {
			resp, err := client.Get("http://" + ln.Addr().String() + path).Await(t)
			if err != nil {
				return err
			}
			body, err := resp.ReadAll(1 << 10).Await(t)
			fmt.Printf("%d %q %.12s\n", resp.Status(), resp.Header().Get("Location"), body)
			resp.Close()
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// 200 "" hello, world
	// 303 "/hello/again" <a href="/he
}

// A proxy that sends /api to one upstream, without that prefix, and the rest to another.
func ExampleReverseProxy() {
	var client web.Client
	api, err := client.Upstream("127.0.0.1:8081")
	if err != nil {
		log.Fatal(err)
	}
	pages, err := client.Upstream("unix:/run/pages.sock")
	if err != nil {
		log.Fatal(err)
	}
	var mux web.Mux
	mux.Handle("/", &web.ReverseProxy{Upstream: pages})
	mux.Handle("/api/", &web.ReverseProxy{
		Upstream: api,
		OnRequest: func(_ *core.Task, _ web.ResponseWriter, r web.Request) error {
			r.StripPrefix("/api")
			return nil
		},
	})
	log.Fatal(core.Run(context.Background(), core.Config{}, func(t *core.Task) error { return web.Serve(t, ":8080", &mux) }))
}

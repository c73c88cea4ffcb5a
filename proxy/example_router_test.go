package proxy_test

import (
	"context"
	"fmt"
	"hash/maphash"
	"io"
	"log"
	"log/slog"
	"net"

	"github.com/percore/percore/core"
	"github.com/percore/percore/proxy"
)

// SSH and HTTP share a port: the client's first bytes tell them apart.
func ExampleRouter() {
	ssh, web := startServer("ssh"), startServer("web")
	defer ssh.Close()
	defer web.Close()

	router := func(t *core.Task, client *proxy.Client) (proxy.Target, error) {
		opening, err := client.Conn.Peek(4).Await(t)
		if string(opening) == "SSH-" {
			return proxy.Target{Route: "ssh"}, nil
		}
		return proxy.Target{}, err
	}
	p, err := proxy.New(proxy.Config{Listeners: []proxy.Listener{{
		Address: "127.0.0.1:0",
		Router:  router,
		Pool:    proxy.Pool{Upstreams: []proxy.Upstream{{Address: web.Addr().String()}}},
		Routes: []proxy.Route{{
			Name: "ssh",
			Pool: proxy.Pool{Upstreams: []proxy.Upstream{{Address: ssh.Addr().String()}}},
		}},
	}}}, proxy.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	go p.Run(context.Background()) //nolint:errcheck // Close gives the same error

	fmt.Println(request(p.Addrs()[0], "SSH-2.0-example"))
	fmt.Println(request(p.Addrs()[0], "GET / HTTP/1.0"))
	// Output:
	// ssh got SSH-2.0-example
	// web got GET / HTTP/1.0
}

// Rendezvous hashing keeps each client address on one upstream, and moves only
// the clients of an upstream that goes down.
func ExampleBalancer() {
	a, b := startServer("a"), startServer("b")
	defer a.Close()
	defer b.Close()

	seed := maphash.MakeSeed()
	sticky := func(client *proxy.Client, candidates []proxy.Candidate) (best int) {
		var highest uint64
		for i, c := range candidates {
			if score := maphash.String(seed, client.Source.Addr().String()+c.Address+c.Resolved.String()); score > highest {
				best, highest = i, score
			}
		}
		return best
	}
	p, err := proxy.New(proxy.Config{Listeners: []proxy.Listener{{
		Address: "127.0.0.1:0",
		Pool: proxy.Pool{
			Balancer:  sticky,
			Upstreams: []proxy.Upstream{{Address: a.Addr().String()}, {Address: b.Addr().String()}},
		},
	}}}, proxy.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	go p.Run(context.Background()) //nolint:errcheck // Close gives the same error

	answers := map[string]bool{}
	for range 10 {
		answers[request(p.Addrs()[0], "hello")] = true
	}
	fmt.Println("upstreams reached:", len(answers))
	// Output: upstreams reached: 1
}

// startServer answers each client with its name and all that the client sent.
func startServer(name string) net.Listener {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		for {
			conn, err := ln.Accept()
			if err != nil {
				return
			}
			text, _ := io.ReadAll(conn)
			fmt.Fprintf(conn, "%s got %s", name, text)
			conn.Close()
		}
	}()
	return ln
}

// request sends text to addr, and returns what comes back before the end or a reset.
func request(addr net.Addr, text string) string {
	conn, err := net.Dial("tcp", addr.String())
	if err != nil {
		return ""
	}
	defer conn.Close()
	fmt.Fprint(conn, text)
	_ = conn.(*net.TCPConn).CloseWrite()
	answer, _ := io.ReadAll(conn)
	return string(answer)
}

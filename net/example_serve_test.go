package net_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

// A server of frames, and a client that asks it twice over one pooled connection.
func ExampleServeConfig_ServeListener() {
	frames := net.Framing{Limit: 1024}
	shout := func(t *core.Task, conn *net.Conn) error {
		out := net.NewWriter(conn, 64<<10)
		for {
			request, err := frames.Read(conn).Await(t)
			if err != nil {
				return err
			}
			if _, err := frames.Write(out, bytes.ToUpper(request)).Await(t); err != nil {
				return err
			}
		}
	}
	err := core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		ln, err := net.Listen(t, "tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		t.Go(func(t *core.Task) error { return net.ServeConfig{MaxConns: 100}.ServeListener(t, ln, shout) })

		pool := net.NewPool(net.PoolConfig{Dial: func(t *core.Task) (*net.Conn, error) {
			return net.Dial("tcp", ln.Addr().String()).Await(t)
		}})
		defer pool.Close()
		for _, word := range []string{"one", "two"} {
			get := pool.Get()
			conn, err := get.Await(t)
			if err != nil {
				return err
			}
			if _, err := frames.Write(net.NewWriter(conn, 1024), []byte(word)).Await(t); err != nil {
				return err
			}
			answer, err := frames.Read(conn).Await(t)
			if err != nil {
				return err
			}
			fmt.Printf("%s, reused: %t\n", answer, get.Reused())
			pool.Put(conn)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// ONE, reused: false
	// TWO, reused: true
}

// A task looks at how a connection begins, and leaves it to code that blocks.
func ExampleConn_HandOff() {
	serveOneClient("GET /path HTTP/1.0\r\n\r\n", func(t *core.Task, conn *net.Conn) error {
		defer conn.Close() // which does nothing once it has been handed off
		if method, err := conn.Peek(4).Await(t); err != nil || string(method) != "GET " {
			return err
		}
		std, err := conn.HandOff().Await(t)
		if err != nil {
			return err
		}
		go func() {
			defer std.Close()
			if request, err := http.ReadRequest(bufio.NewReader(std)); err == nil {
				fmt.Fprintln(std, request.Method, request.URL)
			}
		}()
		return nil
	})
	// Output: GET /path
}

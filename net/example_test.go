package net_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

func Example() {
	err := core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		ln, err := net.Listen(t, "tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer ln.Close()
		t.Go(func(t *core.Task) error {
			conn, err := ln.Accept().Await(t)
			if err != nil {
				return err
			}
			defer conn.Close()
			_, err = conn.Write([]byte("hello\n")).Await(t)
			return err
		})

		conn, err := core.Timeout(time.Minute, net.Dial("tcp", ln.Addr().String())).Await(t)
		if err != nil {
			return err
		}
		defer conn.Close()
		line, err := conn.ReadUntil('\n', 1024).Await(t)
		fmt.Printf("%s", line)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: hello
}

// A read that times out loses nothing, not even the part of a message that came.
func ExampleConn_ReadFull() {
	err := core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		client, server, err := connectedPair(t)
		if err != nil {
			return err
		}
		if _, err := client.Write([]byte("half")).Await(t); err != nil {
			return err
		}
		message := make([]byte, 8)
		_, err = core.Timeout(time.Millisecond, server.ReadFull(message)).Await(t)
		fmt.Println("timed out:", errors.Is(err, os.ErrDeadlineExceeded))

		if _, err := client.Write([]byte("time")).Await(t); err != nil {
			return err
		}
		_, err = server.ReadFull(message).Await(t)
		fmt.Printf("%s\n", message)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// timed out: true
	// halftime
}

func ExampleRelay() {
	err := core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		client, front, err := connectedPair(t)
		if err != nil {
			return err
		}
		back, upstream, err := connectedPair(t)
		if err != nil {
			return err
		}
		relay := core.Spawn(t, net.Relay(front, back).WithIdleTimeout(time.Minute))

		if _, err := client.Write([]byte("ping")).Await(t); err != nil {
			return err
		}
		request := make([]byte, 4)
		if _, err := upstream.ReadFull(request).Await(t); err != nil {
			return err
		}
		_, _ = client.Close(), upstream.Close()
		counts, err := relay.Join().Await(t)
		fmt.Printf("%s %+v\n", request, counts)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: ping {AToB:4 BToA:0}
}

// connectedPair returns the two ends of a new connection.
func connectedPair(t *core.Task) (client, server *net.Conn, err error) {
	ln, err := net.Listen(t, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	defer ln.Close()
	client, err = net.Dial("tcp", ln.Addr().String()).Await(t)
	if err != nil {
		return nil, nil, err
	}
	server, err = ln.Accept().Await(t)
	return client, server, err
}

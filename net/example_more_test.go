package net_test

import (
	"context"
	"fmt"
	"io"
	"log"
	stdnet "net"
	"os"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

func ExampleListenPacket() {
	err := core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		server, err := net.ListenPacket(t, "udp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer server.Close()
		t.Go(func(t *core.Task) error { // an echo that answers in batches
			msgs := []net.Message{{Buf: make([]byte, 1500)}, {Buf: make([]byte, 1500)}}
			for {
				n, err := server.ReadBatch(msgs).Await(t)
				if err == nil {
					_, err = server.WriteBatch(msgs[:n]).Await(t)
				}
				if err != nil {
					return err
				}
			}
		})

		client, err := net.DialPacket("udp", server.LocalAddr().String()).Await(t)
		if err != nil {
			return err
		}
		defer client.Close()
		if _, err := client.Write([]byte("hello")).Await(t); err != nil {
			return err
		}
		m, err := client.ReadFrom(make([]byte, 1500)).Await(t)
		fmt.Printf("%s\n", m.Data)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: hello
}

// serveOneClient runs serve on the first of two cores, with a client that sends
// greeting and prints the answer.
func serveOneClient(greeting string, serve func(t *core.Task, conn *net.Conn) error) {
	inherited, err := stdnet.ListenTCP("tcp", &net.TCPAddr{IP: stdnet.IPv4(127, 0, 0, 1)})
	if err != nil {
		log.Fatal(err)
	}
	defer inherited.Close()
	client, err := stdnet.Dial("tcp", inherited.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	fmt.Fprint(client, greeting)

	err = core.Run(context.Background(), core.Config{Cores: 2}, func(t *core.Task) error {
		if t.Core().Index() > 0 {
			return nil
		}
		ln, err := net.AdoptListener(t, inherited)
		if err != nil {
			return err
		}
		defer ln.Close()
		conn, err := ln.Accept().Await(t)
		if err != nil {
			return err
		}
		return serve(t, conn)
	})
	if err == nil {
		_, err = io.Copy(os.Stdout, client)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// A connection moves to the core that its first byte names, and that byte goes with it.
func ExampleConn_Detach() {
	serveOneClient("1", func(t *core.Task, conn *net.Conn) error {
		defer conn.Close() // which does nothing once it has moved
		first, err := conn.Peek(1).Await(t)
		if err != nil {
			return err
		}
		cores := t.Core().Runtime().Cores()
		owner := cores[int(first[0]-'0')%len(cores)]
		moving, err := conn.Detach().Await(t)
		if err != nil {
			return err
		}
		_, err = owner.Go(func(t *core.Task) error {
			conn, err := moving.Attach(t)
			if err != nil {
				return err
			}
			defer conn.Close()
			key := make([]byte, 1)
			if _, err = conn.ReadFull(key).Await(t); err == nil {
				_, err = conn.Write(fmt.Appendf(nil, "core %d read %q\n", t.Core().Index(), key)).Await(t)
			}
			return err
		}).Join().Await(t)
		return err
	})
	// Output: core 1 read "1"
}

// Three tasks answer on one connection, and their messages leave in one send.
func ExampleWriter() {
	serveOneClient("", func(t *core.Task, conn *net.Conn) error {
		defer conn.Close()
		w := net.NewWriter(conn, 64<<10)
		answers := core.NewJoinSet[struct{}](t)
		for i := range 3 {
			answers.Go(func(t *core.Task) (struct{}, error) {
				return w.Write(fmt.Appendln(nil, "answer", i)).Await(t)
			})
		}
		if _, err := answers.Wait().Await(t); err != nil {
			return err
		}
		_, err := w.Flush().Await(t)
		return err
	})
	// Unordered output:
	// answer 0
	// answer 1
	// answer 2
}

func ExampleConn_SendFile() {
	file, err := os.CreateTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.Remove(file.Name())
	defer file.Close()
	fmt.Fprint(file, "only this part is sent")

	serveOneClient("", func(t *core.Task, conn *net.Conn) error {
		defer conn.Close()
		_, err := conn.SendFile(file, 5, 9).Await(t)
		return err
	})
	// Output: this part
}

package tlsconn_test

import (
	"context"
	"fmt"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/testkit/testcert"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
)

func Example() {
	configs := testcert.New("example.test") // a *tls.Config for each side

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
			state, err := tlsconn.Server(conn, configs.Server).Await(t)
			if err != nil {
				return err
			}
			_, err = conn.Write([]byte("this is " + state.ServerName + "\n")).Await(t)
			return err
		})

		conn, err := net.Dial("tcp", ln.Addr().String()).Await(t)
		if err != nil {
			return err
		}
		defer conn.Close()
		if _, err := tlsconn.Client(conn, configs.Client).Await(t); err != nil {
			return err
		}
		line, err := conn.ReadUntil('\n', 100).Await(t)
		fmt.Printf("%s", line)
		return err
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: this is example.test
}

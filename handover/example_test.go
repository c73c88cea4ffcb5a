package handover_test

import (
	"context"
	"log"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/handover"
	"github.com/percore/percore/net"
)

// Starting this program a second time replaces the first, which drains and exits.
func ExampleRun() {
	greet := func(t *core.Task, conn *net.Conn) error {
		_, err := conn.Write([]byte("hello\n")).Await(t)
		return err
	}
	config := core.Config{DrainTimeout: 30 * time.Second}
	err := handover.Run(context.Background(), "/run/greeter/handover", config, func(t *core.Task, ready func()) error {
		ln, err := net.Listen(t, "tcp", ":8080")
		if err != nil {
			return err
		}
		ready()
		return net.ServeConfig{}.ServeListener(t, ln, greet)
	})
	if err != nil {
		log.Fatal(err)
	}
}

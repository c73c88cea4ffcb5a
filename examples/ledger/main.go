// Ledger keeps a balance, and takes deposits over TCP. Its client retries a deposit
// that gets no answer, which is safe only because the server remembers each one's ID.
//
// The point of it is main_test.go, where package sim finds that a client which
// makes up a new ID for each attempt pays twice.
//
//	go run ./examples/ledger 127.0.0.1:7000       # the server
//	go run ./examples/ledger 127.0.0.1:7000 25    # a deposit
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"

	"github.com/percore/percore/core"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if len(args) == 1 {
		return serve(ctx, args[0])
	}
	if len(args) != 2 {
		return fmt.Errorf("usage: %s ADDRESS [AMOUNT]", os.Args[0])
	}
	amount, err := strconv.Atoi(args[1])
	if err != nil {
		return err
	}
	return core.Run(ctx, core.Config{Cores: 1}, func(t *core.Task) error {
		balance, err := deposit(t, args[0], rand.Text(), amount)
		if err == nil {
			fmt.Println(balance)
		}
		return err
	})
}

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

// serve answers each line "ID AMOUNT" with the balance.
func serve(ctx context.Context, address string) error {
	balance, applied := 0, map[string]bool{} // one core, so no lock
	return core.Run(ctx, core.Config{Cores: 1}, func(t *core.Task) error {
		return net.Serve(t, "tcp", address, func(t *core.Task, conn *net.Conn) error {
			var id string
			var amount int
			if err := scanLine(t, conn, &id, &amount); err != nil {
				return err
			}
			if !applied[id] {
				applied[id] = true
				balance += amount
			}
			_, err := conn.Write(fmt.Appendln(nil, balance)).Await(t)
			return err
		})
	})
}

// deposit adds amount to the balance once, and returns the new balance.
func deposit(t *core.Task, address, id string, amount int) (int, error) {
	return retry(t, func(t *core.Task) (int, error) { return send(t, address, id, amount) })
}

// retry makes attempts of a second each, for about two minutes.
func retry(t *core.Task, attempt func(*core.Task) (int, error)) (balance int, err error) {
	for pause := 10 * time.Millisecond; ; pause *= 2 {
		balance, err = core.Timeout(time.Second, core.Async(attempt)).Await(t)
		if err == nil || pause > time.Minute {
			return balance, err
		}
		if _, err := core.Sleep(pause).Await(t); err != nil {
			return 0, err
		}
	}
}

func send(t *core.Task, address, id string, amount int) (balance int, err error) {
	conn, err := net.Dial("tcp", address).Await(t)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if _, err := conn.Write(fmt.Appendln(nil, id, amount)).Await(t); err != nil {
		return 0, err
	}
	err = scanLine(t, conn, &balance)
	return balance, err
}

// scanLine takes only a whole line, since "a 25" may be the beginning of "a 250".
func scanLine(t *core.Task, conn *net.Conn, values ...any) error {
	line, err := conn.ReadUntil('\n', 256).Await(t)
	if err == nil {
		_, err = fmt.Sscan(string(line), values...)
	}
	return err
}

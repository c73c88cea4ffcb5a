package main

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/percore/percore/core"
	"github.com/percore/percore/sim"
)

// The ledger is only in memory, so its host must not crash.
var config = sim.Config{Faults: sim.AllFaults &^ sim.Crashes}

// deposits returns a scenario in which a shop pays in 10 at a time.
func deposits(deposit func(t *core.Task, address, id string, amount int) (int, error)) func(*sim.Sim) {
	return func(s *sim.Sim) {
		s.Host("bank", 1).Serve(func(ctx context.Context) error { return serve(ctx, ":7000") })
		s.Host("shop", 1).Start(func(ctx context.Context) error {
			return core.Run(ctx, core.Config{}, func(t *core.Task) error {
				for i := 1; i <= 20; i++ {
					balance, err := deposit(t, "bank:7000", fmt.Sprint("order-", i), 10)
					if err != nil {
						return nil // it has given up, and cannot know the balance
					}
					if balance != 10*i {
						s.Fatalf("the balance is %d after %d deposits of 10", balance, i)
					}
				}
				return nil
			})
		})
	}
}

func TestADepositIsAppliedOnce(t *testing.T) {
	sim.Run(t, config, deposits(deposit))
}

// carelessDeposit has the mistake: the server cannot tell a retry from a new deposit.
func carelessDeposit(t *core.Task, address, id string, amount int) (int, error) {
	attempts := 0
	return retry(t, func(t *core.Task) (int, error) {
		attempts++
		return send(t, address, fmt.Sprint(id, ".", attempts), amount)
	})
}

// Run this with -v to read the report.
func TestTheSimulatorFindsARetryThatPaysTwice(t *testing.T) {
	failure := sim.Find(t, config, deposits(carelessDeposit))
	if failure == nil {
		t.Fatal("the mistake was not found")
	}
	t.Log(failure)
	if !strings.Contains(failure.Message, "the balance is 20 after 1 deposits") || len(failure.Faults) != 1 {
		t.Error("the run was not shrunk to one deposit and one fault")
	}
}

package core_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

func Example() {
	err := core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		child := t.Go(func(t *core.Task) error {
			defer fmt.Println("child ends")
			_, err := core.Sleep(time.Millisecond).Await(t)
			return err
		})
		fmt.Println("parent waits")
		_, err := child.Join().Await(t)
		return err
	})
	fmt.Println(err)
	// Output:
	// parent waits
	// child ends
	// <nil>
}

// Ordinary goroutines can start tasks and wait for them.
func ExampleStart() {
	ctx := context.Background()
	rt, err := core.Start(core.Config{Cores: 2})
	if err != nil {
		panic(err)
	}
	defer rt.Shutdown(ctx) //nolint:errcheck // no task is left
	h := core.Spawn(rt.Cores()[1], core.Async(func(t *core.Task) (int, error) {
		return t.Core().Index(), nil
	}))
	fmt.Println(future.BlockOn(ctx, h.Join()))
	// Output: 1 <nil>
}

func ExampleTimeout() {
	err := core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		_, err := core.Timeout(time.Millisecond, core.Sleep(time.Hour)).Await(t)
		return err
	})
	fmt.Println(errors.Is(err, os.ErrDeadlineExceeded))
	// Output: true
}

func ExampleShield() {
	_ = core.Run(context.Background(), core.Config{PauseClock: true}, func(t *core.Task) error {
		h := t.Go(func(t *core.Task) error {
			_, err := core.Sleep(time.Hour).Await(t)
			fmt.Println("work:", err)
			_, err = core.Shield(time.Second, core.Sleep(time.Millisecond)).Await(t)
			fmt.Println("clean-up:", err)
			return nil
		})
		h.Abort()
		_, err := h.Join().Await(t)
		return err
	})
	// Output:
	// work: context canceled
	// clean-up: <nil>
}

func ExampleJoinSet() {
	_ = core.Run(context.Background(), core.Config{PauseClock: true}, func(t *core.Task) error {
		set := core.NewJoinSet[time.Duration](t)
		for _, d := range []time.Duration{time.Hour, time.Second, time.Minute} {
			set.Go(func(t *core.Task) (time.Duration, error) {
				_, err := core.Sleep(d).Await(t)
				return d, err
			})
		}
		fmt.Println(set.Wait().Await(t))
		return nil
	})
	// Output: [1s 1m0s 1h0m0s] <nil>
}

func ExampleInterval() {
	_ = core.Run(context.Background(), core.Config{PauseClock: true}, func(t *core.Task) error {
		began, ticks := t.Core().Now(), core.NewInterval(time.Minute)
		for range 2 {
			due, err := ticks.Tick().Await(t)
			if err != nil {
				return err
			}
			fmt.Println(due.Sub(began))
		}
		return nil
	})
	// Output:
	// 1m0s
	// 2m0s
}

func ExampleBlocking() {
	_ = core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		query := core.Blocking(func(ctx context.Context) (string, error) {
			<-ctx.Done() // stands for a slow call of a library; the core goes on meanwhile
			return "", ctx.Err()
		})
		_, err := core.Timeout(time.Millisecond, query).Await(t)
		fmt.Println(err)
		return nil
	})
	// Output: timed out
}

func ExampleAll() {
	_ = core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		_, err := core.All(func(t *core.Task) error {
			defer fmt.Println("the writer has unwound")
			_, err := core.Sleep(time.Hour).Await(t)
			return err
		}, func(*core.Task) error {
			return errors.New("the reader met a bad frame")
		}).Await(t)
		fmt.Println(err)
		return nil
	})
	// Output:
	// the writer has unwound
	// the reader met a bad frame
}

// The runtime stops as soon as the request is served, not after an hour.
func ExampleTask_GoBackground() {
	_ = core.Run(context.Background(), core.Config{Cores: 1, DrainTimeout: time.Hour}, func(t *core.Task) error {
		t.GoBackground(func(t *core.Task) error {
			defer fmt.Println("the ticker has stopped")
			for {
				if _, err := core.Sleep(time.Second).Await(t); err != nil {
					return err
				}
			}
		})
		t.Go(func(t *core.Task) error {
			_, err := core.Sleep(time.Millisecond).Await(t)
			fmt.Println("the request is served")
			return err
		})
		return nil
	})
	// Output:
	// the request is served
	// the ticker has stopped
}

// A long computation in a queue of its own leaves the core responsive.
func ExampleCore_NewQueue() {
	_ = core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		background := t.Core().NewQueue(core.QueueConfig{Name: "compaction", Shares: 10})
		defer background.Close()
		background.Go(func(t *core.Task) error {
			for {
				if err := t.YieldIfNeeded(); err != nil {
					return err
				}
			}
		})
		_, err := core.Sleep(time.Millisecond).Await(t)
		fmt.Println("served:", err)
		return err
	})
	// Output: served: <nil>
}

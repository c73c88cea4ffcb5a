package coop_test

import (
	"context"
	"fmt"
	"log"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

func Example() {
	err := core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		squares := coop.NewLocalChan[int](t, 2)
		t.Go(func(t *core.Task) error {
			defer squares.Close()
			for n := 1; n <= 3; n++ {
				if _, err := squares.Send(n * n).Await(t); err != nil {
					return err
				}
			}
			return nil
		})
		for square, err := range future.Repeat(squares.Recv).All(t) {
			if err != nil {
				return err
			}
			fmt.Println(square)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// 1
	// 4
	// 9
}

// A plain goroutine waits for a task's answer.
func ExampleOneshot() {
	ctx := context.Background()
	rt, err := core.Start(core.Config{Cores: 1})
	if err != nil {
		log.Fatal(err)
	}
	answer := coop.NewOneshot[int]()
	rt.Go(func(*core.Task) error { return answer.TrySend(42) })
	fmt.Println(future.BlockOn(ctx, answer.Recv()))
	if err := rt.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: 42 <nil>
}

func ExampleBroadcast() {
	news := coop.NewBroadcast[string](2)
	slow := news.Subscribe()
	for _, day := range []string{"Mon", "Tue", "Wed", "Thu"} {
		_ = news.TrySend(day) // fails only after Close
	}
	for range 3 {
		day, err := slow.TryRecv()
		fmt.Printf("%q %v\n", day, err)
	}
	// Output:
	// "" coop: the receiver fell behind a broadcast and missed 2 of its values
	// "Wed" <nil>
	// "Thu" <nil>
}

func ExampleWatch() {
	limit := coop.NewWatch(10)
	changes := limit.Subscribe()
	fmt.Println(changes.TryRecv())
	_ = limit.TrySend(20) // fails only after Close
	_ = limit.TrySend(30)
	fmt.Println(changes.TryRecv())
	// Output:
	// 10 <nil>
	// 30 <nil>
}

// Every core reports to core 0.
func ExampleMesh() {
	rt, err := core.Start(core.Config{Cores: 3})
	if err != nil {
		log.Fatal(err)
	}
	mesh := coop.NewMesh[string](rt, 16)
	err = rt.Run(context.Background(), func(t *core.Task) error {
		self := t.Core()
		_, err := mesh.To(self, 0).Send(fmt.Sprint("hello from core ", self.Index())).Await(t)
		if err != nil || self.Index() != 0 {
			return err
		}
		for peer := range mesh.Peers() {
			greeting, err := mesh.From(self, peer).Recv().Await(t)
			if err != nil {
				return err
			}
			fmt.Println(greeting)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// hello from core 0
	// hello from core 1
	// hello from core 2
}

func ExampleMutex() {
	var mu coop.Mutex
	total := 0
	err := core.Run(context.Background(), core.Config{Cores: 2}, func(t *core.Task) error {
		if _, err := mu.Lock().Await(t); err != nil {
			return err
		}
		defer mu.Unlock()
		total++
		return nil
	})
	fmt.Println(total, err)
	// Output: 2 <nil>
}

// A task waits for a Go channel or a context, whichever comes first.
func ExampleRecvFrom() {
	ctx, jobs := context.Background(), make(chan string)
	go func() { jobs <- "resize" }()
	err := core.Run(ctx, core.Config{Cores: 1}, func(t *core.Task) error {
		job := future.Case(coop.RecvFrom(jobs))
		_, err := future.Select(job, future.Case(coop.Done(ctx))).Await(t)
		if job.Err == nil { // even if the context won
			fmt.Println(job.Value)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: resize
}

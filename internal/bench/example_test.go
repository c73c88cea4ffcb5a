package bench_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"time"

	"github.com/percore/percore/internal/bench"
	"github.com/percore/percore/internal/bench/result"
	"github.com/percore/percore/internal/bench/serve"
)

func ExampleRun() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	address := make(chan string, 1)
	go func() {
		spec := serve.Spec{Load: result.Echo.Usual(), Server: "epoll", Listen: "127.0.0.1:0"}
		if err := spec.Run(ctx, func(status func() serve.Status) { address <- status().Address }); err != nil {
			log.Fatal(err)
		}
	}()
	file, err := bench.Run(ctx, bench.Plan{
		Workloads: []result.Workload{result.Echo}, Connections: []int{1, 2}, Remotes: []string{"mine=" + <-address},
		Rounds: 3, Duration: 10 * time.Millisecond, Progress: io.Discard,
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range file.Scenarios {
		fmt.Println(s.Connections, s.Runs[0].Contender, len(s.Runs[0].Rounds))
	}
	// Output:
	// 1 mine 3
	// 2 mine 3
}

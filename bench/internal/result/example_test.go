package result_test

import (
	"fmt"
	"time"

	"github.com/percore/percore/bench/internal/result"
)

func ExampleSummarize() {
	run := func(name string, requests ...int64) result.Run {
		r := result.Run{Contender: name}
		for _, n := range requests {
			r.Rounds = append(r.Rounds, result.Round{Duration: time.Second, Requests: n})
		}
		return r
	}
	s, err := result.Summarize(&result.File{
		Machine:    result.ThisMachine(),
		Settings:   result.Settings{LoadCPUs: []int{1}},
		Contenders: []result.Contender{{Name: "a", Backend: "io_uring-full"}, {Name: "b", Backend: "epoll"}},
		Scenarios: []result.Scenario{{
			Load: result.Load{Workload: result.Echo, Connections: 64, MessageSize: 128, Depth: 1, Cores: 1},
			Runs: []result.Run{run("a", 104, 98, 110, 106, 101, 108), run("b", 100, 100, 100, 100, 100, 100)},
		}},
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	r := s.Tables[0].Row("a").Ratio
	fmt.Printf("%.2f [%.2f, %.2f] %s\n", r.Median, r.Low, r.High, r.Outcome)
	// Output: 1.05 [0.98, 1.10] tie
}

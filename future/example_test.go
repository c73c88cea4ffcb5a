package future_test

import (
	"context"
	"fmt"

	"github.com/percore/percore/future"
)

// Two pieces of straight-line code take turns on one goroutine.
func Example() {
	count := func(name string, n int) future.Future[int] {
		return future.Async(func(a future.Awaiter) (int, error) {
			for i := range n {
				fmt.Println(name, i)
				if _, err := future.Yield().Await(a); err != nil {
					return i, err
				}
			}
			return n, nil
		})
	}
	long, short := future.Case(count("long", 100)), future.Case(count("short", 2))
	first, err := future.BlockOn(context.Background(), future.Select(long, short))
	fmt.Println("first:", first, err)
	fmt.Println("long:", long.Value, long.Err)
	// Output:
	// long 0
	// short 0
	// long 1
	// short 1
	// long 2
	// first: 1 <nil>
	// long: 2 context canceled
}

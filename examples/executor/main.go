// Executor runs a hand-written future on a tiny executor of its own. It uses no
// part of percore but the Future, Context and Waker of package future.
package main

import (
	"fmt"
	"log"
	"time"

	"github.com/percore/percore/future"
)

func main() {
	var e executor
	for _, d := range []time.Duration{300 * time.Millisecond, 100 * time.Millisecond, 200 * time.Millisecond} {
		// Straight-line code is a future too, and can await a hand-written one.
		e.spawn(future.Async(func(a future.Awaiter) (struct{}, error) {
			fmt.Println("setting an alarm for", d)
			_, err := future.Await(a, &alarm{after: d})
			fmt.Println("woke after", d)
			return struct{}{}, err
		}))
	}
	if err := e.run(); err != nil {
		log.Fatal(err)
	}
}

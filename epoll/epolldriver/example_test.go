package epolldriver_test

import (
	"fmt"
	"log"

	"github.com/percore/percore/epoll/epolldriver"
	"github.com/percore/percore/internal/poll"
)

func ExampleOpen() {
	d, err := epolldriver.Open(new(poll.Table))
	if err != nil {
		log.Fatal(err)
	}
	defer d.Close()
	fmt.Println(d.Features(), d.Runs(poll.Send))
	// Output: [edge-triggered] false
}

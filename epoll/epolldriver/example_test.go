package epolldriver_test

import (
	"fmt"
	"log"

	"github.com/percore/percore/epoll/epolldriver"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/world"
)

func ExampleOpen() {
	d, err := epolldriver.Open(&poll.Table{World: world.Real})
	if err != nil {
		log.Fatal(err)
	}
	defer d.Close()
	fmt.Println(d.Features(), d.Runs(poll.Send))
	// Output: [edge-triggered] false
}

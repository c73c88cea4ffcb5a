package epolldriver_test

import (
	"fmt"
	"log"

	"github.com/percore/percore/internal/driver"
	"github.com/percore/percore/internal/epolldriver"
)

func ExampleOpen() {
	d, err := epolldriver.Open(new(driver.Table))
	if err != nil {
		log.Fatal(err)
	}
	defer d.Close()
	fmt.Println(d.Features(), d.Runs(driver.Send))
	// Output: [edge-triggered] false
}

package poll_test

import (
	"fmt"
	"log"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/epoll/epolldriver"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/world"
)

// A call that cannot finish is repeated after the driver has been polled.
func ExampleFD_Read() {
	table := poll.Table{World: world.Real}
	var err error
	table.Driver, err = epolldriver.Open(&table)
	if err != nil {
		log.Fatal(err)
	}
	defer table.Driver.Close()
	defer table.CloseAll()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		log.Fatal(err)
	}
	var near, far poll.FD
	table.Add(&near, ends[0], poll.UnixStream)
	table.Add(&far, ends[1], poll.UnixStream)

	buf := make([]byte, 5)
	fmt.Println(near.Read(buf))
	fmt.Println(far.Write([]byte("hello"), nil, false))
	for !table.Driver.Poll(-1) {
	}
	n, err := near.Read(buf)
	fmt.Println(string(buf[:n]), err)
	// Output:
	// 0 operation would wait
	// 5 <nil>
	// hello <nil>
}

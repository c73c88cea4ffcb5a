package epoll_test

import (
	"fmt"
	"log"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/epoll"
)

func Example() {
	r, w, err := os.Pipe()
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	defer w.Close()

	poller, err := epoll.New()
	if err != nil {
		log.Fatal(err)
	}
	defer poller.Close()
	if err := poller.Add(int(r.Fd()), unix.EPOLLIN); err != nil {
		log.Fatal(err)
	}

	fmt.Fprint(w, "ping")
	events, err := poller.Wait(make([]unix.EpollEvent, 8), time.Second)
	if err != nil {
		log.Fatal(err)
	}
	for _, e := range events {
		fmt.Println("readable:", e.Events&unix.EPOLLIN != 0)
	}
	// Output: readable: true
}

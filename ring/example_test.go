package ring_test

import (
	"fmt"
	"log"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/ring"
)

// readAt reads through a ring, or directly where io_uring is refused.
func readAt(f *os.File, p []byte, offset int64) (int, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r, err := ring.New(ring.Config{Entries: 1})
	if err != nil {
		return f.ReadAt(p, offset)
	}
	defer r.Close()

	iov := []unix.Iovec{{Base: &p[0], Len: uint64(len(p))}}
	defer runtime.KeepAlive(iov) // and through it p, until the completion
	r.Next().Readv(1, int(f.Fd()), iov, offset)

	var done [1]ring.CQE
	for len(r.Reap(done[:])) == 0 {
		if err := r.Wait(-1); err != nil {
			return 0, err
		}
	}
	if errno := done[0].Errno(); errno != 0 {
		return 0, errno
	}
	return int(done[0].Result), nil
}

func Example() {
	f, err := os.CreateTemp("", "ring")
	if err != nil {
		log.Fatal(err)
	}
	defer os.Remove(f.Name())
	defer f.Close()
	fmt.Fprint(f, "hello, kernel")

	p := make([]byte, 6)
	n, err := readAt(f, p, 7)
	fmt.Println(string(p[:n]), err)
	// Output: kernel <nil>
}

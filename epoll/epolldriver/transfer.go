package epolldriver

import "golang.org/x/sys/unix"

// A transfer is one receive or send of a batch. The assembly knows its layout.
type transfer struct {
	sys    int
	bytes  []byte
	result int // a count, or a negated errno
}

func (t *transfer) outcome() (int, unix.Errno) {
	if t.result < 0 {
		return 0, unix.Errno(-t.result)
	}
	return t.result, 0
}

func receiveAll(batch []transfer) { transferAll(unix.SYS_RECVFROM, unix.MSG_DONTWAIT, batch) }

func sendAll(batch []transfer) {
	transferAll(unix.SYS_SENDTO, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, batch)
}

// transferAll makes the system call trap, which must not wait, for each transfer.
// It is a loop in assembly because the kernel leaves the CPU unable to predict
// returns, and in Go there would be four of them between two calls.
//
//go:noescape
func transferAll(trap, flags uintptr, batch []transfer)

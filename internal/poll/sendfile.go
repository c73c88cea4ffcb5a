package poll

import (
	"errors"

	"golang.org/x/sys/unix"
)

// BeginSendElsewhere lets another thread send on the descriptor that it returns,
// which stays open until EndSendElsewhere. Call it when fd is Ready for Out.
func (fd *FD) BeginSendElsewhere() int {
	fd.Hold()
	fd.sendingElsewhere = true
	// Room may come, and be reported, before we hear that the thread found none.
	fd.Blocked(Out)
	return fd.Sys()
}

// EndSendElsewhere records how many calls that thread made, and how the last ended.
func (fd *FD) EndSendElsewhere(calls int, last error) {
	for range calls {
		fd.table.CountCall()
	}
	fd.ready[Out] = fd.ready[Out] || last != unix.EAGAIN
	if errno, ok := errors.AsType[unix.Errno](last); ok {
		_ = fd.sendError(errno) // for the reader; the caller has it already
	}
	fd.sendingElsewhere = false
	if fd.end == endOfStream {
		fd.wake(In)
	}
	fd.Release()
}

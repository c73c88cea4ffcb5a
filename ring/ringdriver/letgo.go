package ringdriver

import (
	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll"
)

// maxFlushes bounds the calls in which the kernel, which does a part of its
// deferred work in each, gets round to a cancel.
const maxFlushes = 1024

// letGo drops this core's hold on the socket of fd, whose watches have just been
// cancelled. It delivers nothing: their completions wait for the next Poll.
func (d *socketDriver) letGo(fd *poll.FD) {
	d.enter(0)
	for i := 0; i < maxFlushes && d.ring.NeedsSubmit(); i++ {
		d.enter(0)
	}
	// The number must stay taken until then, but any file will do for that.
	d.table.CountCall()
	_ = unix.Dup3(d.ring.FD(), fd.Sys(), unix.O_CLOEXEC) // or else the socket goes with the number
}

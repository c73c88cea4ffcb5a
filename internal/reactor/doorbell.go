package reactor

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/world"
)

// A doorbell is the eventfd by which other threads end a core's sleep. A core
// that its World steps has no eventfd, and its doorbell rouses that World.
type doorbell struct {
	fd      poll.FD
	sys     int
	stepper world.Stepper

	// It may be closed only when every press that is owed has been made.
	owed    uint64
	pressed atomic.Uint64
}

func (d *doorbell) open(t *poll.Table) error {
	sys, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	d.sys = sys
	t.Add(&d.fd, sys, poll.Pollable)
	t.Driver.Watch(&d.fd, poll.In)
	if err := d.fd.Failure(); err != nil {
		d.fd.Close()
		return fmt.Errorf("watching the core's eventfd: %w", err)
	}
	return nil
}

// press may be called from any goroutine.
func (d *doorbell) press() {
	if d.stepper != nil {
		d.stepper.Rouse()
		return
	}
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(d.sys, one[:]) // the counter is drained long before it could fill
	d.pressed.Add(1)
}

// clear forgets earlier presses, and has the driver watch for the next.
func (d *doorbell) clear(t *poll.Table) {
	for d.fd.Ready(poll.In) {
		var count [8]byte
		t.CountCall()
		_, _ = unix.Read(d.sys, count[:]) // EAGAIN is as good as a count
		d.fd.Blocked(poll.In)
	}
}

// settle waits for the presses that are owed.
func (d *doorbell) settle() {
	for d.pressed.Load() != d.owed {
		time.Sleep(50 * time.Microsecond)
	}
}

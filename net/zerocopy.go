package net

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor/wheel"
)

const (
	// minZeroCopy is the smallest write that is not simply copied.
	minZeroCopy = 64 << 10
	// zeroCopyGrace is how long a write that has to end waits for the peer.
	zeroCopyGrace = 200 * time.Millisecond
)

// An output holds the state for writing that few connections need.
type output struct {
	writer *Writer

	zeroCopy     bool
	stopping     bool // the pending write has to end, and grace was set
	disconnected bool // to end the pending write
	grace        wheel.Timer
}

func (c *Conn) output() *output {
	if c.out == nil {
		c.out = new(output)
		c.out.grace.Waker = (*writeAlarm)(&c.socket)
	}
	return c.out
}

// SetZeroCopy says whether writes of 64 KiB or more are sent straight from the
// caller's memory. That takes TCP without TLS, io_uring on Linux 6.0, and room
// under the locked-memory limit; otherwise they are copied as usual. It fails
// while a write is pending.
//
// Such a write is ready only once the peer has acknowledged it, so it saves CPU
// at the price of round trips. If it is cancelled, times out or is closed, and
// the peer does not take what the kernel holds within 200 ms, the connection is
// reset to get the memory back. The peer may then have more than the count says.
func (c *Conn) SetZeroCopy(on bool) error {
	return c.control("set", func(int) error {
		if c.busy[poll.Out] {
			return errBusy[poll.Out]
		}
		c.output().zeroCopy = on
		return nil
	})
}

func (c *Conn) writeZeroCopy(p []byte, stop bool) (int, error) {
	o := c.out
	n, err := c.fd.WriteZeroCopy(p, stop)
	switch {
	case !isWait(err):
		if o.disconnected {
			n, err = 0, unix.ECANCELED
			if !stop {
				err = unix.ECONNRESET
			}
		}
		o.stopping, o.disconnected = false, false
		c.home.Timers.Stop(&o.grace)
	case !stop: // a deadline may have been lifted
		o.stopping = false
		c.home.Timers.Stop(&o.grace)
	case !o.grace.IsSet():
		if o.stopping && c.fd.Lent() {
			o.disconnected = true
			c.fd.Disconnect()
		}
		o.stopping = true
		c.home.Timers.Set(&o.grace, c.home.After(zeroCopyGrace))
	}
	return n, err
}

// Package ringdriver holds the io_uring drivers: full and basic, which differ
// only in the features they use, and files, which leaves sockets to another.
package ringdriver

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/ring"
)

// ErrTooOld means that io_uring is allowed but lacks what a level needs.
var ErrTooOld = errors.New("the kernel's io_uring lacks")

const (
	// minEntries is the smallest ring worth having when locked memory is short.
	minEntries = 8
	// socketCompletions is the room for completions, for each entry of a ring with sockets.
	socketCompletions = 8
)

// Options configure a driver.
type Options struct {
	// Entries is the size of the submission queue.
	Entries int
	// Buffers is the most receive buffers lent to the kernel at once.
	Buffers int
	// LockedShare, if not zero, is the locked memory to keep within, in bytes.
	LockedShare int
	// These take one feature from the full driver. Multishot receive needs
	// provided buffers, but not their ring.
	NoMultishot, NoBufferRing, NoDeferredTaskWork bool
	// Without names kernel features to leave unused.
	Without ring.Features
	// WorkerCPUs, if not nil, confines the kernel's workers.
	WorkerCPUs *unix.CPUSet
}

// OpenFull returns the driver for Linux 6.1 and later.
func OpenFull(table *poll.Table, o Options) (poll.Driver, error) {
	flags := ring.SingleIssuer | ring.SubmitAll | ring.DeferTaskRun
	if o.NoDeferredTaskWork {
		flags ^= ring.DeferTaskRun | ring.CoopTaskRun
	}
	if buffers := o.buffersWithin(); buffers == 0 {
		o.NoBufferRing = true
	} else if !o.NoBufferRing {
		o.Buffers = buffers
	}
	reserved := 0
	if !o.NoBufferRing {
		reserved = bufferRingBytes(o.Buffers)
	}
	q, err := openQueue(table, o, socketCompletions, reserved, flags|ring.NoSQArray, flags)
	if errors.Is(err, unix.EINVAL) {
		return nil, fmt.Errorf("%w deferred task work (Linux 6.1)", ErrTooOld)
	}
	if err != nil {
		return nil, err
	}
	d := newSocketDriver(q, o)
	d.note("single issuer", true)
	d.note("deferred task work", !o.NoDeferredTaskWork)
	d.note("registered ring", q.ring.RegisterSelf() == nil)
	// Modifier flags cannot be probed, so an opcode of their release stands in.
	modern := q.ring.Supports(ring.OpSendZeroCopy)
	d.multishot = d.note("multishot", modern && !o.NoMultishot)
	if !o.NoBufferRing {
		d.note("buffer ring", d.buffers.useRing() == nil)
	}
	return d, nil
}

// OpenBasic returns the driver for Linux 5.18 to 6.0.
func OpenBasic(table *poll.Table, o Options) (poll.Driver, error) {
	return openBasic(table, o, "what sockets need to be reliable (Linux 5.18)", ring.CoopTaskRun|ring.SubmitAll, ring.SubmitAll)
}

// ForceBasic is like OpenBasic but also accepts Linux 5.7 to 5.17, which can lose
// wake-ups and provided buffers.
func ForceBasic(table *poll.Table, o Options) (poll.Driver, error) {
	return openBasic(table, o, "fast polling of sockets (Linux 5.7)", ring.CoopTaskRun|ring.SubmitAll, 0)
}

func openBasic(table *poll.Table, o Options, needs string, choices ...ring.SetupFlags) (poll.Driver, error) {
	q, err := openQueue(table, o, socketCompletions, 0, choices...)
	if err == nil && !q.ring.Has(ring.FeatureFastPoll|ring.FeatureNoDrop) {
		q.close()
		err = unix.EINVAL
	}
	if errors.Is(err, unix.EINVAL) {
		return nil, fmt.Errorf("%w %s", ErrTooOld, needs)
	}
	if err != nil {
		return nil, err
	}
	return newSocketDriver(q, o), nil
}

// openQueue sets up a ring with the first flags that the kernel knows and the
// largest size that it allows, leaving reserved bytes of o.LockedShare. A
// completionFactor of zero takes the default.
func openQueue(table *poll.Table, o Options, completionFactor, reserved int, choices ...ring.SetupFlags) (*queue, error) {
	for entries := o.entriesWithin(completionFactor, reserved); ; {
		r, err := ring.New(ring.Config{
			Entries: uint32(entries), Completions: uint32(entries * completionFactor),
			Flags: choices[0], Without: o.Without,
		})
		switch {
		case errors.Is(err, unix.EINVAL) && len(choices) > 1:
			choices = choices[1:]
			continue
		case errors.Is(err, unix.ENOMEM) && entries > minEntries:
			entries /= 2
			continue
		case err != nil:
			return nil, err
		}
		if err := selfTest(r); err != nil {
			_ = r.Close()
			return nil, err
		}
		q := &queue{table: table, ring: r}
		size, _ := r.Size()
		q.note(fmt.Sprintf("%d entries", size), true)
		if entries < o.Entries {
			q.features[0] += " (shrunk to fit the locked-memory limit)"
		}
		if o.WorkerCPUs != nil && r.Has(ring.FeatureResourceTags) {
			_ = r.SetWorkerCPUs(o.WorkerCPUs) // the workers merely run elsewhere
		}
		return q, nil
	}
}

// selfTest polls a readable eventfd. Some sandboxes set up a ring that can do
// little more than NOP.
func selfTest(r *ring.Ring) error {
	fd, err := unix.Eventfd(1, unix.EFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	defer unix.Close(fd)
	r.Next().Poll(0, fd, unix.POLLIN)
	var buf [1]ring.CQE
	for range 100 {
		if err := r.Submit(); err != nil {
			return err
		}
		if done := r.Reap(buf[:]); len(done) > 0 {
			if done[0].Result > 0 {
				return nil
			}
			break
		}
		time.Sleep(time.Millisecond)
	}
	return errors.New("io_uring was set up but cannot poll a descriptor")
}

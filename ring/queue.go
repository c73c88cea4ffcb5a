package ring

import (
	"math"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Flags of io_uring_enter.
const (
	enterGetEvents  = 1 << 0
	enterExtArg     = 1 << 3
	enterRegistered = 1 << 4
	enterNoIOWait   = 1 << 7
)

// Flags that the kernel raises in the submission ring.
const sqOverflow, sqTaskRun = 1 << 1, 1 << 2

// timeoutTag marks the completion of the entry that bounds a Wait before 5.11.
const timeoutTag = math.MaxUint64

// waitArg is struct io_uring_getevents_arg.
type waitArg struct {
	_        uint64
	_, _     uint32
	timespec uint64
}

// A CQE is a completion.
type CQE struct {
	// Tag is the tag of the request.
	Tag uint64
	// Result is what the matching system call would return, or minus an errno.
	Result int32

	flags uint32
}

// Errno returns the request's error, or zero.
func (c CQE) Errno() unix.Errno { return unix.Errno(max(-c.Result, 0)) }

// More reports whether the request will complete again.
func (c CQE) More() bool { return c.flags&(1<<1) != 0 }

// Buffer returns the id of the provided buffer that the request consumed.
func (c CQE) Buffer() (id uint16, ok bool) { return uint16(c.flags >> 16), c.flags&1 != 0 }

// Notification reports whether c only says that the memory of a zero-copy send
// is free again.
func (c CQE) Notification() bool { return c.flags&(1<<3) != 0 }

// Next returns the next submission entry, to be filled by one of its methods,
// or nil if the queue is full and must be submitted first.
func (r *Ring) Next() *SQE {
	if r.Queued() == len(r.sqes) {
		return nil
	}
	s := &r.sqes[r.filled&uint32(len(r.sqes)-1)]
	r.filled++
	*s = SQE{}
	return s
}

// Queued returns the number of entries that the kernel has not yet taken.
func (r *Ring) Queued() int { return int(r.filled - atomic.LoadUint32(r.sqHead)) }

// NeedsSubmit reports whether Submit has anything to do: entries to hand over,
// or completions that the kernel holds back. It makes no system call.
func (r *Ring) NeedsSubmit() bool {
	return r.Queued() > 0 || atomic.LoadUint32(r.sqFlags)&(sqOverflow|sqTaskRun) != 0
}

// Submit hands queued entries to the kernel and lets it post the completions
// it holds back, without waiting. Entries that a busy kernel does not take stay
// queued: reap, then submit again. EBADR means that the kernel had no memory
// for a completion and lost it.
func (r *Ring) Submit() error {
	atomic.StoreUint32(r.sqTail, r.filled)
	_, _, errno := unix.RawSyscall6(unix.SYS_IO_URING_ENTER, r.enterFD, uintptr(r.Queued()), 0, r.enterFlags|enterGetEvents, 0, 0)
	return enterError(errno)
}

// Wait is Submit followed by a wait for one completion, of at most timeout
// unless that is negative. It may return early, as when a signal arrives.
// Timeouts need Linux 5.4.
func (r *Ring) Wait(timeout time.Duration) error {
	flags := r.enterFlags | enterGetEvents
	var arg, argSize uintptr
	if timeout >= 0 {
		r.timeout = unix.NsecToTimespec(int64(timeout))
		if r.Has(FeatureWaitTimeout) {
			r.waitArg.timespec = address(&r.timeout)
			flags |= enterExtArg
			arg, argSize = uintptr(address(&r.waitArg)), unsafe.Sizeof(r.waitArg)
		} else if s := r.Next(); s != nil {
			// An offset of 1 ends the timeout with the next completion, so
			// that abandoned ones do not pile up.
			*s = SQE{opcode: opTimeout, fd: -1, addr: address(&r.timeout), length: 1, offset: 1, tag: timeoutTag}
		} else {
			return r.Submit()
		}
	}
	atomic.StoreUint32(r.sqTail, r.filled)
	_, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, r.enterFD, uintptr(r.Queued()), 1, flags, arg, argSize)
	return enterError(errno)
}

func enterError(errno unix.Errno) error {
	switch errno {
	case 0, unix.EINTR, unix.ETIME, unix.EBUSY, unix.EAGAIN:
		return nil // the remedy for each is to reap and come back
	}
	return os.NewSyscallError("io_uring_enter", errno)
}

// Reap moves waiting completions into buf and returns that part of it. It
// makes no system call.
func (r *Ring) Reap(buf []CQE) []CQE {
	head, tail := *r.cqHead, atomic.LoadUint32(r.cqTail)
	if head == tail {
		return buf[:0]
	}
	n := 0
	for ; head != tail && n < len(buf); head++ {
		buf[n] = r.cqes[head&uint32(len(r.cqes)-1)]
		if buf[n].Tag != timeoutTag {
			n++
		}
	}
	atomic.StoreUint32(r.cqHead, head)
	return buf[:n]
}

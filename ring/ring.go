// Package ring is a binding for Linux's io_uring, with no cgo and no goroutines.
// It knows nothing of tasks and can be used by itself.
//
// Fill entries from [Ring.Next], hand them over with [Ring.Submit] or
// [Ring.Wait], and collect results with [Ring.Reap]. A Ring is not safe for
// concurrent use, and the kernel ties requests to the thread that submitted
// them, so call [runtime.LockOSThread] before [New].
//
// An entry holds addresses that the collector cannot see. Memory given to an
// [SQE] is moved to the heap, where it stays put, but the caller must keep it
// reachable until the request's last completion: the one without [CQE.More].
// That holds for a cancelled request too.
package ring

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// SetupFlags choose how a ring runs. A kernel that lacks one answers EINVAL.
type SetupFlags uint32

// The IORING_SETUP flags, with the kernel that brought each.
const (
	SubmitAll    SetupFlags = 1 << 7  // 5.18: a bad entry does not stop its batch
	CoopTaskRun  SetupFlags = 1 << 8  // 5.19: completions do not interrupt the thread
	SingleIssuer SetupFlags = 1 << 12 // 6.0: only the creating thread submits
	DeferTaskRun SetupFlags = 1 << 13 // 6.1: completions wait for Submit or Wait; needs SingleIssuer
	NoSQArray    SetupFlags = 1 << 16 // 6.6: no indirection in the submission queue

	setupCQSize      SetupFlags = 1 << 3
	setupTaskRunFlag SetupFlags = 1 << 9
)

// Features are the abilities that the kernel reports for a ring.
type Features uint32

// The IORING_FEAT bits, with the kernel that brought each.
const (
	FeatureNoDrop       Features = 1 << 1  // 5.5: a full completion queue loses nothing
	FeatureFastPoll     Features = 1 << 5  // 5.7: a waiting socket holds no kernel worker
	FeatureWaitTimeout  Features = 1 << 8  // 5.11: a wait takes a timeout without an entry
	FeatureResourceTags Features = 1 << 10 // 5.13: registering does not wait for requests
	FeatureNoIOWait     Features = 1 << 17 // 6.15: waiting need not count as iowait
)

// Config sizes a ring. The kernel rounds sizes up to powers of two.
type Config struct {
	// Entries is the size of the submission queue: 1 to 32768, or to 4096 on
	// the oldest kernels.
	Entries uint32
	// Completions is the size of the completion queue. Zero means twice
	// Entries; other values, from Entries to 65536, need Linux 5.5.
	Completions uint32
	Flags       SetupFlags
	// Without names features to leave unused, as if the kernel were older.
	Without Features
}

// params is struct io_uring_params.
type params struct {
	sqEntries, cqEntries uint32
	flags                SetupFlags
	_, _                 uint32
	features             Features
	_                    [4]uint32
	sq                   struct{ head, tail, mask, entries, flags, dropped, array, _, _, _ uint32 }
	cq                   struct{ head, tail, mask, entries, overflow, cqes, flags, _, _, _ uint32 }
}

// Offsets that select what mmap maps.
const offsetSQ, offsetCQ, offsetSQEs = 0, 0x8000000, 0x10000000

// A Ring is one io_uring instance.
type Ring struct {
	fd         int
	enterFD    uintptr // fd, or its registered index
	enterFlags uintptr
	features   Features
	opcodes    [256]bool

	sqHead, sqTail, sqFlags *uint32
	filled                  uint32 // the tail, counting entries not yet published
	sqes                    []SQE
	cqHead, cqTail          *uint32
	cqes                    []CQE

	// The kernel reads these through integer addresses, so they live here on
	// the heap rather than on a stack that may move.
	timeout unix.Timespec
	waitArg waitArg

	mappings [][]byte
}

// New sets up a ring. Its error wraps the errno: EPERM, EACCES or ENOSYS where
// io_uring is refused, and ENOMEM when RLIMIT_MEMLOCK is too low.
func New(c Config) (*Ring, error) {
	p := params{cqEntries: c.Completions, flags: c.Flags}
	if c.Completions != 0 {
		p.flags |= setupCQSize
	}
	if c.Flags&(CoopTaskRun|DeferTaskRun) != 0 {
		p.flags |= setupTaskRunFlag
	}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, uintptr(c.Entries), uintptr(unsafe.Pointer(&p)), 0)
	if errno != 0 {
		return nil, os.NewSyscallError("io_uring_setup", errno)
	}
	r := &Ring{fd: int(fd), enterFD: fd, features: p.features &^ c.Without}
	escape(unsafe.Pointer(r))
	if r.Has(FeatureNoIOWait) {
		r.enterFlags = enterNoIOWait
	}
	if err := r.mapQueues(&p); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	// Up to 5.12 a register call waits for every request, so probe before any.
	r.probe()
	return r, nil
}

func (r *Ring) mapQueues(p *params) error {
	sqSize := max(p.sq.head, p.sq.tail, p.sq.flags) + 4
	if p.flags&NoSQArray == 0 {
		sqSize = p.sq.array + 4*p.sqEntries
	}
	for _, m := range []struct {
		offset int64
		size   uint32
	}{
		{offsetSQ, sqSize},
		{offsetCQ, p.cq.cqes + p.cqEntries*uint32(unsafe.Sizeof(CQE{}))},
		{offsetSQEs, p.sqEntries * uint32(unsafe.Sizeof(SQE{}))},
	} {
		mem, err := unix.Mmap(r.fd, m.offset, int(m.size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
		if err != nil {
			return os.NewSyscallError("mmap of io_uring queues", err)
		}
		r.mappings = append(r.mappings, mem)
	}
	sq, cq := r.mappings[0], r.mappings[1]
	r.sqHead, r.sqTail, r.sqFlags = at[uint32](sq, p.sq.head), at[uint32](sq, p.sq.tail), at[uint32](sq, p.sq.flags)
	r.cqHead, r.cqTail = at[uint32](cq, p.cq.head), at[uint32](cq, p.cq.tail)
	r.cqes = unsafe.Slice(at[CQE](cq, p.cq.cqes), p.cqEntries)
	r.sqes = unsafe.Slice(at[SQE](r.mappings[2], 0), p.sqEntries)
	if p.flags&NoSQArray == 0 {
		array := unsafe.Slice(at[uint32](sq, p.sq.array), p.sqEntries)
		for i := range array {
			array[i] = uint32(i)
		}
	}
	return nil
}

func at[T any](mem []byte, offset uint32) *T { return (*T)(unsafe.Pointer(&mem[offset])) }

// FD returns the ring's descriptor, which is readable when completions wait.
func (r *Ring) FD() int { return r.fd }

// Has reports whether the ring has all of the features f.
func (r *Ring) Has(f Features) bool { return r.features&f == f }

// Size returns the capacities of the submission and completion queues.
func (r *Ring) Size() (entries, completions int) { return len(r.sqes), len(r.cqes) }

// Close releases the ring. The kernel cancels what is in flight only later, so
// reap every request first, or keep its memory reachable for good.
func (r *Ring) Close() error {
	if r.fd < 0 {
		return os.ErrClosed
	}
	err := r.unregisterSelf()
	for _, mem := range r.mappings {
		err = errors.Join(err, unix.Munmap(mem))
	}
	err = errors.Join(err, unix.Close(r.fd))
	*r = Ring{fd: -1}
	return err
}

package ring

import (
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Operations of io_uring_register.
const (
	registerBuffers      = 0
	registerProbe        = 8
	registerWorkerCPUs   = 17
	registerRingFD       = 20
	unregisterRingFD     = 21
	registerBufferRing   = 22
	unregisterBufferRing = 23
)

func register[T any](r *Ring, op uintptr, arg *T, count int) error {
	for {
		_, _, errno := unix.Syscall6(unix.SYS_IO_URING_REGISTER, uintptr(r.fd), op, uintptr(unsafe.Pointer(arg)), uintptr(count), 0, 0)
		switch errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return os.NewSyscallError("io_uring_register", errno)
		}
	}
}

func (r *Ring) probe() {
	var probe struct {
		_   [16]byte
		ops [255]struct {
			opcode, _ uint8
			flags     uint16
			_         uint32
		}
	}
	if register(r, registerProbe, &probe, len(probe.ops)) != nil {
		// The probe came with 5.6. Assume no more than 5.1 had.
		for op := OpNop; op <= OpPoll; op++ {
			r.opcodes[op] = true
		}
		return
	}
	for op, found := range probe.ops {
		r.opcodes[op] = found.flags&1 != 0
	}
}

// Supports reports whether the kernel is known to have op.
func (r *Ring) Supports(op Opcode) bool { return r.opcodes[op] }

// resourceUpdate is struct io_uring_rsrc_update.
type resourceUpdate struct {
	offset, _ uint32
	data      uint64
}

// RegisterSelf spares each Submit and Wait the look-up of the ring's
// descriptor. From then on only the calling thread may use or close the ring.
// It needs Linux 5.18.
func (r *Ring) RegisterSelf() error {
	if r.enterFlags&enterRegistered != 0 {
		return nil // a second slot would keep the ring alive after Close
	}
	update := resourceUpdate{offset: math.MaxUint32, data: uint64(r.fd)}
	if err := register(r, registerRingFD, &update, 1); err != nil {
		return err
	}
	r.enterFD, r.enterFlags = uintptr(update.offset), r.enterFlags|enterRegistered
	return nil
}

func (r *Ring) unregisterSelf() error {
	if r.enterFlags&enterRegistered == 0 {
		return nil
	}
	return register(r, unregisterRingFD, &resourceUpdate{offset: uint32(r.enterFD)}, 1)
}

// RegisterBuffers pins bufs, once in the life of the ring, for
// [SQE.ReadFixed] and [SQE.WriteFixed]. Each is at most 1 GiB. They count
// against RLIMIT_MEMLOCK and must stay reachable. Without [FeatureResourceTags]
// the call first waits for every request in flight.
func (r *Ring) RegisterBuffers(bufs ...[]byte) error {
	iov := make([]unix.Iovec, len(bufs))
	for i, p := range bufs {
		iov[i] = unix.Iovec{Base: unsafe.SliceData(p), Len: uint64(len(p))}
	}
	return register(r, registerBuffers, unsafe.SliceData(iov), len(iov))
}

// SetWorkerCPUs confines the kernel workers that serve the calling thread,
// which do not inherit its affinity. It needs Linux 5.14.
func (r *Ring) SetWorkerCPUs(cpus *unix.CPUSet) error {
	return register(r, registerWorkerCPUs, cpus, int(unsafe.Sizeof(*cpus)))
}

package ring

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A BufferRing supplies buffers to [SQE.RecvProvided] through shared memory.
// The kernel consumes them in the order they were added.
type BufferRing struct {
	ring    *Ring
	group   uint16
	tail    uint16
	mem     []byte
	entries []providedBuffer
}

// providedBuffer is struct io_uring_buf. The ring's tail overlays the upper
// half of the first entry's last word.
type providedBuffer struct {
	addr      uint64
	length    uint32
	idAndTail uint32
}

// bufferRingArg is struct io_uring_buf_reg.
type bufferRingArg struct {
	addr     uint64
	entries  uint32
	group, _ uint16
	_        [3]uint64
}

// NewBufferRing registers an empty ring for group. Its size is a power of two,
// at most 32768. It needs Linux 5.19.
func (r *Ring) NewBufferRing(group uint16, size int) (*BufferRing, error) {
	if size < 1 || size > 32768 || size&(size-1) != 0 {
		return nil, fmt.Errorf("ring: buffer ring size %d is not a power of two from 1 to 32768", size)
	}
	mem, err := unix.Mmap(-1, 0, size*int(unsafe.Sizeof(providedBuffer{})), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, os.NewSyscallError("mmap of a buffer ring", err)
	}
	arg := bufferRingArg{addr: address(&mem[0]), entries: uint32(size), group: group}
	if err := register(r, registerBufferRing, &arg, 1); err != nil {
		return nil, errors.Join(err, unix.Munmap(mem))
	}
	return &BufferRing{ring: r, group: group, mem: mem, entries: unsafe.Slice(at[providedBuffer](mem, 0), size)}, nil
}

// Add queues p under id for the next Publish. The ring must have room: no more
// buffers may be outstanding than its size.
func (b *BufferRing) Add(id uint16, p []byte) {
	e := &b.entries[int(b.tail)&(len(b.entries)-1)]
	e.addr, e.length = address(unsafe.SliceData(p)), uint32(min(len(p), maxTransfer))
	e.idAndTail = e.idAndTail&^0xffff | uint32(id)
	b.tail++
}

// Publish shows the kernel the buffers added so far.
func (b *BufferRing) Publish() {
	// Go has no 16-bit atomics, so the neighbouring id is stored again.
	word := &b.entries[0].idAndTail
	atomic.StoreUint32(word, *word&0xffff|uint32(b.tail)<<16)
}

// Close unregisters the buffer ring. Call it before closing its Ring.
func (b *BufferRing) Close() error {
	if b.entries == nil {
		return os.ErrClosed // the group and the address may have a new owner
	}
	b.entries = nil
	return errors.Join(register(b.ring, unregisterBufferRing, &bufferRingArg{group: b.group}, 1), unix.Munmap(b.mem))
}

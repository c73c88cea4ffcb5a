package ring

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// An Opcode names a kind of request.
type Opcode uint8

// The opcodes that SQE has methods for, with the kernel that brought each.
const (
	OpNop            Opcode = 0  // 5.1
	OpReadv          Opcode = 1  // 5.1
	OpWritev         Opcode = 2  // 5.1
	OpFsync          Opcode = 3  // 5.1
	OpReadFixed      Opcode = 4  // 5.1
	OpWriteFixed     Opcode = 5  // 5.1
	OpPoll           Opcode = 6  // 5.1
	OpSendMsg        Opcode = 9  // 5.3
	OpAccept         Opcode = 13 // 5.5
	OpCancel         Opcode = 14 // 5.5
	OpFallocate      Opcode = 17 // 5.6
	OpSend           Opcode = 26 // 5.6
	OpRecv           Opcode = 27 // 5.6
	OpProvideBuffers Opcode = 31 // 5.7
	OpSendZeroCopy   Opcode = 47 // 6.0

	opTimeout Opcode = 11
)

// An SQE is a submission entry. Each method makes it one request, whose
// completions will carry tag. The greatest uint64 is reserved.
//
// Requests run in any order, even on one descriptor, so keep one send and one
// receive in flight on a stream. A transfer may be short, and uses no more than
// 1 GiB of a []byte. Whether O_NONBLOCK makes a request fail with EAGAIN or is
// ignored depends on the kernel: be ready for both.
type SQE struct {
	opcode   Opcode
	flags    uint8
	modifier uint16 // ioprio
	fd       int32
	offset   uint64
	addr     uint64
	length   uint32
	opFlags  uint32
	tag      uint64
	buffer   uint16 // registered index or provided group
	_        uint16
	total    uint32 // of a multishot receive
	_        [2]uint64
}

const sqeBufferSelect = 1 << 5

// sink is never written, but the compiler cannot know that.
var sink struct {
	enabled bool
	pointer unsafe.Pointer
}

// escape makes the compiler put p's target on the heap. Stacks move.
func escape(p unsafe.Pointer) {
	if sink.enabled {
		sink.pointer = p
	}
}

func address[T any](p *T) uint64 {
	escape(unsafe.Pointer(p))
	return uint64(uintptr(unsafe.Pointer(p)))
}

// maxTransfer keeps a length within the 31 bits of a result.
const maxTransfer = 1 << 30

func span[T any](op Opcode, tag uint64, fd int, p []T, offset int64) SQE {
	return SQE{
		opcode: op, tag: tag, fd: int32(fd), offset: uint64(offset),
		addr: address(unsafe.SliceData(p)), length: uint32(min(len(p), maxTransfer)),
	}
}

// Nop does nothing, successfully.
func (s *SQE) Nop(tag uint64) { *s = SQE{opcode: OpNop, tag: tag, fd: -1} }

// Cancel asks the kernel to end the request tagged target. Only the target's
// own completion says whether it took effect. The cancel's is ENOENT if the
// target was not found, and EALREADY if it is running.
func (s *SQE) Cancel(tag, target uint64) { *s = SQE{opcode: OpCancel, tag: tag, fd: -1, addr: target} }

// Poll completes once, when fd has any of the poll(2) events, or POLLERR or
// POLLHUP. The result may have further bits. Unlike poll(2), many kernels also
// complete it for POLLRDHUP unasked: there a poll for POLLOUT does not wait on
// a socket whose peer has stopped sending, even if the socket is full.
// [SQE.PollMultishot] does.
func (s *SQE) Poll(tag uint64, fd int, events uint16) {
	*s = SQE{opcode: OpPoll, tag: tag, fd: int32(fd), opFlags: uint32(events)}
}

// PollMultishot is like Poll, but stays armed and is edge-triggered: after a
// completion, the next waits for a new event. It needs Linux 5.13.
func (s *SQE) PollMultishot(tag uint64, fd int, events uint16) {
	s.Poll(tag, fd, events)
	s.length = 1 // IORING_POLL_ADD_MULTI
}

// Accept is accept4(2) without the address. With multishot, which needs Linux
// 5.19, it completes for one connection after another.
func (s *SQE) Accept(tag uint64, fd, flags int, multishot bool) {
	*s = SQE{opcode: OpAccept, tag: tag, fd: int32(fd), opFlags: uint32(flags)}
	if multishot {
		s.modifier = 1
	}
}

// Recv is recv(2).
func (s *SQE) Recv(tag uint64, fd int, p []byte, flags int) {
	*s = span(OpRecv, tag, fd, p, 0)
	s.opFlags = uint32(flags)
}

// A RecvMode modifies [SQE.RecvProvided].
type RecvMode uint16

// The receive modes, with the kernel that brought each.
const (
	PollFirst RecvMode = 1 << 0 // 5.19: expect an empty socket, and skip the first attempt
	Multishot RecvMode = 1 << 1 // 6.0: complete each time data arrives; size must be 0
)

// RecvProvided receives up to size bytes into a buffer that the kernel picks
// from group; [CQE.Buffer] says which, even beside an error. An empty group
// gives ENOBUFS. Before Linux 5.18 a waiting request holds its buffer, and a
// cancelled one may drop it from the group without saying which it was.
func (s *SQE) RecvProvided(tag uint64, fd int, group uint16, size int, mode RecvMode) {
	*s = SQE{
		opcode: OpRecv, tag: tag, fd: int32(fd), length: uint32(min(size, maxTransfer)),
		flags: sqeBufferSelect, buffer: group, modifier: uint16(mode),
	}
}

// ProvideBuffer adds p to group under id. A [BufferRing] does the same without
// a request.
func (s *SQE) ProvideBuffer(tag uint64, group, id uint16, p []byte) {
	const count = 1
	*s = span(OpProvideBuffers, tag, count, p, int64(id))
	s.buffer = group
}

// Send is send(2).
func (s *SQE) Send(tag uint64, fd int, p []byte, flags int) {
	*s = span(OpSend, tag, fd, p, 0)
	s.opFlags = uint32(flags)
}

// SendZeroCopy is like Send, but the network stack reads p in place. If the
// completion has [CQE.More], p stays in use until a [CQE.Notification] follows.
func (s *SQE) SendZeroCopy(tag uint64, fd int, p []byte, flags int) {
	s.Send(tag, fd, p, flags)
	s.opcode = OpSendZeroCopy
}

// SendMsg is sendmsg(2).
func (s *SQE) SendMsg(tag uint64, fd int, msg *unix.Msghdr, flags int) {
	*s = SQE{opcode: OpSendMsg, tag: tag, fd: int32(fd), addr: address(msg), length: 1, opFlags: uint32(flags)}
}

// Readv is preadv(2). From Linux 5.6, an offset of -1 uses and moves the file's
// position. A file that cannot seek takes 0 or -1.
func (s *SQE) Readv(tag uint64, fd int, iov []unix.Iovec, offset int64) {
	*s = span(OpReadv, tag, fd, iov, offset)
}

// Writev is pwritev(2), with offsets as for Readv.
func (s *SQE) Writev(tag uint64, fd int, iov []unix.Iovec, offset int64) {
	*s = span(OpWritev, tag, fd, iov, offset)
}

// ReadFixed is pread(2) into p, which lies within registered buffer index.
func (s *SQE) ReadFixed(tag uint64, fd int, p []byte, offset int64, index uint16) {
	*s = span(OpReadFixed, tag, fd, p, offset)
	s.buffer = index
}

// WriteFixed is pwrite(2) from p, which lies within registered buffer index.
func (s *SQE) WriteFixed(tag uint64, fd int, p []byte, offset int64, index uint16) {
	s.ReadFixed(tag, fd, p, offset, index)
	s.opcode = OpWriteFixed
}

// Fsync is fsync(2), or fdatasync(2) if dataOnly. It is not ordered after
// writes that are still in flight.
func (s *SQE) Fsync(tag uint64, fd int, dataOnly bool) {
	*s = SQE{opcode: OpFsync, tag: tag, fd: int32(fd)}
	if dataOnly {
		s.opFlags = 1
	}
}

// Fallocate is fallocate(2).
func (s *SQE) Fallocate(tag uint64, fd int, mode uint32, offset, length int64) {
	*s = SQE{opcode: OpFallocate, tag: tag, fd: int32(fd), offset: uint64(offset), addr: uint64(length), length: mode}
}

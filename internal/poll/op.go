package poll

import (
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

// A Code says what an Op does.
type Code uint8

// The operations, with the fields that each reads.
const (
	Send         Code = iota // Buf
	SendZeroCopy             // Buf
	SendVector               // Iov
	ReadAt                   // Iov, Offset; or Buf if Fixed
	WriteAt                  // Iov, Offset; or Buf if Fixed
	Sync
	DataSync
	Allocate // Offset, Length, Mode
)

var codeNames = [...]string{
	Send: "Send", SendZeroCopy: "SendZeroCopy", SendVector: "SendVector", ReadAt: "ReadAt",
	WriteAt: "WriteAt", Sync: "Sync", DataSync: "DataSync", Allocate: "Allocate",
}

func (c Code) String() string {
	if int(c) < len(codeNames) {
		return codeNames[c]
	}
	return "Code(" + strconv.Itoa(int(c)) + ")"
}

// IsSend reports whether c is an operation on a socket rather than a file.
func (c Code) IsSend() bool { return c <= SendVector }

// maxIov is the kernel's limit on the parts of one vectored call.
const maxIov = 1024

// An Owner is whoever started an Op.
type Owner interface {
	// Completed is called on the core when the Op becomes Done. The driver is
	// the caller, so it must start no request.
	Completed()
}

// An Op is one request that lends memory to the kernel. It lives on the heap
// and holds the real pointers, which keeps that memory alive and in place.
// Its owner must keep Sys open and leave the fields alone until Done.
type Op struct {
	Code  Code
	Fixed bool // Buf lies in the driver's registered memory
	Mode  uint32
	Sys   int

	Buf            []byte
	Iov            []unix.Iovec
	Offset, Length int64

	Owner Owner
	Done  bool
	N     int
	Errno unix.Errno

	// These are the driver's.
	Slot       uint32
	Cancelling bool
	Lent       bool // a zero-copy send has its result, but the kernel holds Buf
	Msg        unix.Msghdr
}

// Gather appends p to op.Iov and reports whether there was room.
func (op *Op) Gather(p []byte) bool {
	if len(op.Iov) == maxIov {
		return false
	}
	if len(p) > 0 {
		op.Iov = append(op.Iov, unix.Iovec{Base: &p[0], Len: uint64(len(p))})
	}
	return true
}

// Reset clears op for reuse, keeping only the capacity of Iov.
func (op *Op) Reset() {
	clear(op.Iov)
	*op = Op{Iov: op.Iov[:0]}
}

// Complete is for drivers: N and Errno are final and the memory is free.
func (op *Op) Complete() {
	op.Done = true
	op.Owner.Completed()
}

// maxCachedRead bounds the time for which ReadCached keeps the core.
const maxCachedRead = 128 << 10

// ReadCached does a ReadAt at once if all its bytes are in the page cache, and
// reports whether it did. The file must be on storage, and not open for direct I/O.
func (op *Op) ReadCached(w world.World) bool {
	var size uint64
	for _, part := range op.Iov {
		size += part.Len
	}
	if size > maxCachedRead {
		return false
	}
	n := w.ReadCached(op.Sys, op.Iov, op.Offset)
	if uint64(n) < size { // a short count does not tell the end of the file from a miss
		return false
	}
	op.N = n
	return true
}

// Perform does a file operation with a blocking system call and sets N and
// Errno. It is for a thread of the blocking pool, when no driver runs the code.
func (op *Op) Perform(w world.World) {
	switch op.Code {
	case ReadAt:
		op.N, op.Errno = w.ReadVector(op.Sys, op.Iov, op.Offset)
	case WriteAt:
		op.N, op.Errno = w.WriteVector(op.Sys, op.Iov, op.Offset)
	case Sync, DataSync:
		op.Errno = w.Sync(op.Sys, op.Code == DataSync)
	case Allocate:
		op.Errno = w.Allocate(op.Sys, op.Mode, op.Offset, op.Length)
	default:
		panic("percore: the blocking pool cannot run the operation " + op.Code.String())
	}
}

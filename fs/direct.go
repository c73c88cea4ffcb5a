package fs

import (
	"fmt"

	"github.com/percore/percore/fs/internal/sysfile"
)

// errKernelPosition explains the one offset that cannot be checked beforehand.
var errKernelPosition = fmt.Errorf("%w: the file's position, or with O_APPEND its size, is within a block", ErrMisaligned)

// Alignment returns what direct I/O on the file requires: each buffer's address
// is a multiple of memory, and its length and the file offset are multiples of
// block. Before Linux 6.1, and on file systems that do not tell, both are the
// page size. For a file opened without O_DIRECT both are 1.
func (f *File) Alignment() (memory, block int) {
	return max(f.desc.Align.Memory, 1), max(f.desc.Align.Block, 1)
}

func (f *File) isDirect() bool { return f.desc.Align.Block != 0 }

// withinBlock reports whether f is direct and n is no whole number of blocks.
func (f *File) withinBlock(n int64) bool { return f.isDirect() && n&int64(f.desc.Align.Block-1) != 0 }

// checkAlignment refuses what the kernel would answer with a bare EINVAL, or on
// some file systems quietly pass through the page cache.
func (t *TransferFuture) checkAlignment() error {
	err := t.file.checkBlocks("offset", t.offset)
	if err == nil {
		err = t.file.checkBuffer(t.one)
	}
	for i := 0; err == nil && i < len(t.many); i++ {
		err = t.file.checkBuffer(t.many[i])
	}
	if err != nil {
		return t.wrap(err)
	}
	return nil
}

func (f *File) checkBuffer(p []byte) error {
	if align := f.desc.Align.Memory; len(p) > 0 && !sysfile.IsAligned(p, align) {
		return fmt.Errorf("%w: the buffer's address is not a multiple of %d; use File.NewBuffer", ErrMisaligned, align)
	}
	return f.checkBlocks("length", int64(len(p)))
}

func (f *File) checkBlocks(what string, n int64) error {
	if f.withinBlock(n) {
		return fmt.Errorf("%w: %s %d is not a multiple of %d", ErrMisaligned, what, n, f.desc.Align.Block)
	}
	return nil
}

// A Buffer is memory aligned for direct I/O. It belongs to a core, not to a
// file, and suits any file there whose alignment is no stricter.
type Buffer struct {
	file *File
	mem  []byte
}

// NewBuffer returns a zeroed Buffer of size bytes, rounded up to whole blocks.
// It must be called on the file's core, and panics if size is negative.
//
// Up to 2 MiB of a core's buffers are registered with its ring, if it has one and
// RLIMIT_MEMLOCK allows, which spares the kernel pinning them for each request.
// The rest are ordinary memory and work the same.
func (f *File) NewBuffer(size int) *Buffer {
	f.home.CheckCaller(aFile)
	if size < 0 {
		panic("percore: NewBuffer was given a negative size")
	}
	memory, block := f.Alignment()
	size = (size + block - 1) &^ (block - 1)
	b := &Buffer{file: f}
	if l := f.local; f.isDirect() && memory <= sysfile.ArenaUnit {
		if !l.arenaTried {
			l.arenaTried = true
			l.arena.Fill(f.home.Driver.RegisterMemory)
		}
		b.mem = l.arena.Get(size)
	}
	if b.mem == nil {
		b.mem = sysfile.MakeAligned(size, max(memory, sysfile.ArenaUnit))
	}
	return b
}

// Bytes returns the buffer's memory, or nil after Release.
func (b *Buffer) Bytes() []byte { return b.mem }

// Release lets the core use the memory for another Buffer. It must be called on
// that core, when no operation is using the memory. Further calls do nothing.
func (b *Buffer) Release() {
	b.file.home.CheckCaller("a file's buffer")
	b.file.local.arena.Put(b.mem)
	b.mem = nil
}

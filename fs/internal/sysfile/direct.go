package sysfile

import (
	"cmp"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An Alignment is what direct I/O asks of a request, in bytes. Both are powers
// of two.
type Alignment struct {
	Memory int // divides the address of each buffer
	Block  int // divides the offset, and the length of each buffer
}

// WriteCached writes p to a direct file through the page cache, which takes any
// length. Calls on one file must not overlap.
func (d *Descriptor) WriteCached(p []byte, offset int64) error {
	flags, err := d.World.Flags(d.Sys)
	if err == nil {
		err = d.World.SetFlags(d.Sys, flags&^unix.O_DIRECT)
	}
	if err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	_, err = d.OS.WriteAt(p, offset)
	restoreErr := d.World.SetFlags(d.Sys, flags)
	return cmp.Or(err, os.NewSyscallError("fcntl", restoreErr))
}

func address(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }

// IsAligned reports whether p starts at a multiple of align, a power of two.
func IsAligned(p []byte, align int) bool { return address(p)&uintptr(align-1) == 0 }

// MakeAligned returns size new bytes that start at a multiple of align.
func MakeAligned(size, align int) []byte {
	p := make([]byte, size+align)
	skip := int(-address(p) & uintptr(align-1))
	return p[skip : skip+size : skip+size]
}

const (
	// ArenaUnit is the alignment of what an Arena hands out.
	ArenaUnit = 4096
	// arenaSize counts against RLIMIT_MEMLOCK, which is commonly 8 MiB for all
	// of a user's rings and buffers.
	arenaSize = 2 << 20
)

// An Arena deals out one stretch of memory that is registered with a ring.
// The zero Arena has none.
type Arena struct {
	mem   []byte
	taken [arenaSize / ArenaUnit]bool
}

// Fill gives the arena its memory, if register accepts that.
func (a *Arena) Fill(register func([]byte) bool) {
	if mem := MakeAligned(arenaSize, ArenaUnit); register(mem) {
		a.mem = mem
	}
}

// Holds reports whether p starts in the arena, and so lies within it.
func (a *Arena) Holds(p []byte) bool { return address(p)-address(a.mem) < uintptr(len(a.mem)) }

// Get returns size zeroed bytes, or nil if there is no room.
func (a *Arena) Get(size int) []byte {
	if size == 0 || size > len(a.mem) {
		return nil
	}
	for first, n := 0, units(size); first+n <= len(a.taken); {
		if i := slices.Index(a.taken[first:first+n], true); i >= 0 {
			first += i + 1
			continue
		}
		p := a.mem[first*ArenaUnit:][:size:size]
		a.mark(p, true)
		clear(p)
		return p
	}
	return nil
}

// Put takes back what Get returned, and ignores any other memory.
func (a *Arena) Put(p []byte) {
	if a.Holds(p) {
		a.mark(p, false)
	}
}

func (a *Arena) mark(p []byte, taken bool) {
	first := int(address(p)-address(a.mem)) / ArenaUnit
	for i := range units(len(p)) {
		a.taken[first+i] = taken
	}
}

func units(size int) int { return (size + ArenaUnit - 1) / ArenaUnit }

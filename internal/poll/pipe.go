package poll

import (
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	pipeSize = 512 << 10
	// minPipeSize is the least that beats copying. A user who is past
	// fs.pipe-user-pages-soft gets 8 KiB.
	minPipeSize  = 64 << 10
	maxFreePipes = 8
	// descriptorsPerPipe sets the budget. A pipe has two ends, so pipes take a
	// sixteenth of the descriptor limit at most.
	descriptorsPerPipe = 32
	// pipeRest is how many times a pipe is wanted between a refusal by the kernel
	// or the budget and the next attempt.
	pipeRest = 256
)

// openPipes counts the pipes of all cores, which share the descriptor limit.
var openPipes atomic.Int64

// A Pipe carries bytes from one socket to another inside the kernel.
type Pipe struct {
	ends [2]int // read, write
	size int
	held int
}

// Len returns the number of bytes in p.
func (p *Pipe) Len() int { return p.held }

// AppendTo empties p, and appends its bytes to b.
func (p *Pipe) AppendTo(b []byte) []byte {
	b = slices.Grow(b, p.held)
	n, _ := unix.Read(p.ends[0], b[len(b):][:p.held]) // a pipe gives all that it has
	p.held -= n
	return b[:len(b)+n]
}

// openPipe returns nil if descriptors or pipe memory are short.
func openPipe() *Pipe {
	limit := descriptorLimit()
	var ends [2]int
	if openPipes.Add(1) > limit/descriptorsPerPipe || unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC) != nil {
		openPipes.Add(-1)
		return nil
	}
	p := &Pipe{ends: ends}
	p.grow()
	// The kernel gives the lowest free number, so a high one says that few are left.
	if p.size < minPipeSize || int64(ends[1]) > limit-limit/8 {
		p.close()
		return nil
	}
	return p
}

func descriptorLimit() int64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // with a limit of zero, everything is copied
	return int64(min(limit.Cur, 1<<31))
}

func (p *Pipe) grow() {
	size, err := unix.FcntlInt(uintptr(p.ends[0]), unix.F_SETPIPE_SZ, pipeSize)
	if err != nil {
		size, _ = unix.FcntlInt(uintptr(p.ends[0]), unix.F_GETPIPE_SZ, 0) // -1 is too small
	}
	p.size = size
}

func (p *Pipe) close() {
	_, _ = unix.Close(p.ends[0]), unix.Close(p.ends[1]) // a pipe has nothing to flush
	openPipes.Add(-1)
}

// A pipeCache holds a core's empty pipes.
type pipeCache struct {
	free []*Pipe
	rest int // counts down from pipeRest
}

// get returns nil if the caller is to copy.
func (c *pipeCache) get() *Pipe {
	c.rest = max(c.rest-1, 0)
	var p *Pipe
	if n := len(c.free); n > 0 {
		p, c.free = c.free[n-1], c.free[:n-1]
	}
	switch {
	case c.rest > 0:
		return p
	case p == nil:
		p = openPipe()
	case p.size < pipeSize:
		p.grow() // the shortage may be over
	}
	if p == nil || p.size < pipeSize {
		c.rest = pipeRest
	}
	return p
}

func (c *pipeCache) close() {
	for _, p := range c.free {
		p.close()
	}
	c.free = nil
}

// PutPipe takes back a pipe from SpliceIn, dropping what it still holds.
func (t *Table) PutPipe(p *Pipe) {
	if p.held > 0 || len(t.pipes.free) == maxFreePipes {
		p.close()
		return
	}
	t.pipes.free = append(t.pipes.free, p)
}

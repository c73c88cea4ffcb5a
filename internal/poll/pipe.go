package poll

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

const (
	pipeSize = 512 << 10
	// minPipeSize is the least that beats copying. A user who is past
	// fs.pipe-user-pages-soft gets 8 KiB.
	minPipeSize  = 64 << 10
	maxFreePipes = 8
	// pipeRest is how many times a pipe is wanted between a refusal and the next attempt.
	pipeRest = 256
)

// A Pipe carries bytes from one socket to another inside the kernel.
type Pipe struct {
	world world.World
	ends  [2]int // read, write
	size  int
	held  int
}

// Len returns the number of bytes in p.
func (p *Pipe) Len() int { return p.held }

// AppendTo empties p, and appends its bytes to b.
func (p *Pipe) AppendTo(b []byte) []byte {
	if p.held == 0 {
		return b
	}
	b = slices.Grow(b, p.held)
	room := unix.Iovec{Base: &b[:len(b)+1][len(b)], Len: uint64(p.held)}
	n, _ := p.world.ReadVector(p.ends[0], []unix.Iovec{room}, world.AtPosition) // a pipe gives all that it has
	p.held -= n
	return b[:len(b)+n]
}

// openPipe returns nil if descriptors or pipe memory are short.
func openPipe(w world.World) *Pipe {
	ends, ok := w.OpenSplicePipe()
	if !ok {
		return nil
	}
	p := &Pipe{world: w, ends: ends}
	p.grow()
	if p.size < minPipeSize {
		p.close()
		return nil
	}
	return p
}

func (p *Pipe) grow()  { p.size = p.world.GrowSplicePipe(p.ends, pipeSize) }
func (p *Pipe) close() { p.world.CloseSplicePipe(p.ends) }

// A pipeCache holds a core's empty pipes.
type pipeCache struct {
	free []*Pipe
	rest int // counts down from pipeRest
}

// get returns nil if the caller is to copy.
func (c *pipeCache) get(w world.World) *Pipe {
	c.rest = max(c.rest-1, 0)
	var p *Pipe
	if n := len(c.free); n > 0 {
		p, c.free = c.free[n-1], c.free[:n-1]
	}
	switch {
	case c.rest > 0:
		return p
	case p == nil:
		p = openPipe(w)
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

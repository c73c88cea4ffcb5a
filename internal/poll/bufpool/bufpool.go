// Package bufpool holds a core's receive buffers.
//
// Buffers are ordinary heap memory, made on demand and reused newest first, so
// a core touches few of them and a stale slice can never fault. The pool does
// not run dry: memory is bounded by what each connection may hold.
package bufpool

// Size is the capacity of a Buffer in bytes.
const Size = 16 << 10

// Large allocations start on a page, so the first bytes of all buffers would
// compete for the same cache sets. Each buffer is shifted by one of these steps.
const colours, colourStep = 16, 128

// trimAfter is how many buffers are handed out between two trims.
const trimAfter = 1 << 14

// A Buffer holds received bytes in Mem[Start:End].
type Buffer struct {
	Mem        *[Size]byte
	Start, End int
	// Loans counts returns to the pool, which exposes a stale reference.
	Loans uint32
	// Next links the buffer into its holder's queue.
	Next *Buffer

	_ [24]byte // pads it to whole cache lines, which no other core then shares
}

// Bytes returns the unread bytes.
func (b *Buffer) Bytes() []byte { return b.Mem[b.Start:b.End] }

// A Pool hands out buffers on one core.
type Pool struct {
	// Keep is the most buffers kept for reuse; more go to the collector.
	Keep int

	free      *Buffer
	idle, out int
	made      int
	// Since the last trim, Get was called gets times and has left unused buffers idle.
	gets, unused int
}

// Get returns an empty buffer.
func (p *Pool) Get() *Buffer {
	p.out++
	p.gets++
	if p.gets == trimAfter {
		p.trim()
	}
	b := p.free
	if b == nil {
		mem := make([]byte, Size+colours*colourStep)
		p.made++
		return &Buffer{Mem: (*[Size]byte)(mem[p.made%colours*colourStep:])}
	}
	p.free, b.Next = b.Next, nil
	p.idle--
	p.unused = min(p.unused, p.idle)
	return b
}

// trim leaves half of the unused buffers to the collector, so that a burst is
// not paid for ever after.
func (p *Pool) trim() {
	p.idle -= p.unused / 2
	link := &p.free
	for range p.idle {
		link = &(*link).Next
	}
	*link, p.unused, p.gets = nil, p.idle, 0
}

// Put takes b back.
func (p *Pool) Put(b *Buffer) {
	p.out--
	b.Loans++
	b.Start, b.End, b.Next = 0, 0, nil
	if p.idle < p.Keep {
		b.Next, p.free = p.free, b
		p.idle++
	}
}

// Drop takes back a buffer that somebody may still be looking at, and leaves it
// to the collector.
func (p *Pool) Drop(b *Buffer) {
	p.out--
	b.Loans++
}

// Usage returns the number of buffers handed out and waiting for reuse.
func (p *Pool) Usage() (out, idle int) { return p.out, p.idle }

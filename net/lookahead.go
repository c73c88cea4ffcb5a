package net

import (
	"slices"

	"github.com/percore/percore/internal/poll/bufpool"
)

// A lookahead holds bytes that were read ahead, in one piece: in a pooled buffer
// while they fit, and on the heap beyond that. At most one of the two is set.
//
// The caller may hold a slice of them until its next read, so an emptied buffer
// is kept until that read calls tidy.
type lookahead struct {
	buf   *bufpool.Buffer
	spill []byte
}

func (a *lookahead) unused() bool { return a.buf == nil && a.spill == nil }

func (a *lookahead) bytes() []byte {
	if a.buf != nil {
		return a.buf.Bytes()
	}
	return a.spill
}

// consume removes and returns the first n bytes.
func (a *lookahead) consume(n int) []byte {
	p := a.bytes()[:n:n]
	if a.buf != nil {
		a.buf.Start += n
	} else {
		a.spill = a.spill[n:]
	}
	return p
}

func (a *lookahead) tidy(pool *bufpool.Pool) {
	if len(a.bytes()) > 0 {
		return
	}
	if a.buf != nil {
		pool.Put(a.buf)
	}
	*a = lookahead{}
}

// extend appends the bytes of b, which it takes over.
func (a *lookahead) extend(pool *bufpool.Pool, b *bufpool.Buffer) {
	switch held := a.bytes(); {
	case a.unused():
		a.buf = b
		return
	case a.buf == nil:
		a.spill = append(held, b.Bytes()...)
	case len(held)+len(b.Bytes()) > bufpool.Size:
		a.spill = slices.Concat(held, b.Bytes())
		pool.Put(a.buf)
		a.buf = nil
	default:
		if a.buf.Start > 0 {
			a.buf.Start, a.buf.End = 0, copy(a.buf.Mem[:], held)
		}
		a.buf.End += copy(a.buf.Mem[a.buf.End:], b.Bytes())
	}
	pool.Put(b)
}

// take removes the first bytes, of which there are some, as a pooled buffer.
func (a *lookahead) take(pool *bufpool.Pool) *bufpool.Buffer {
	b := a.buf
	if a.buf = nil; b == nil {
		b = pool.Get()
		b.End = copy(b.Mem[:], a.spill)
		a.consume(b.End)
		a.tidy(pool)
	}
	return b
}

// drop empties a, leaving intact any slice of it that the caller holds.
func (a *lookahead) drop(pool *bufpool.Pool) {
	if a.buf != nil {
		pool.Drop(a.buf)
	}
	*a = lookahead{}
}

package net

import (
	"math/bits"
	"sync"

	"github.com/percore/percore/internal/poll/bufpool"
)

// A lookahead holds bytes that were read ahead, in one piece: in a pooled buffer
// while they fit, and in spill beyond that. At most one of the two is set.
//
// The caller may hold a slice of them until its next read, so an emptied buffer
// is kept until that read calls tidy.
type lookahead struct {
	buf   *bufpool.Buffer
	spill []byte
	room  *[]byte // from rooms, if spill lies in one
}

// rooms holds, at index i, spare memory of 1<<i bytes for spills. The collector
// takes what is not used.
var rooms [bits.UintSize]sync.Pool

func getRoom(size int) *[]byte {
	class := bits.Len(uint(size - 1))
	if room, ok := rooms[class].Get().(*[]byte); ok {
		return room
	}
	return new(make([]byte, 1<<class))
}

func putRoom(room *[]byte) { rooms[bits.Len(uint(len(*room)-1))].Put(room) }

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
	if len(a.bytes()) == 0 {
		a.release(pool)
	}
}

func (a *lookahead) release(pool *bufpool.Pool) {
	if a.buf != nil {
		pool.Put(a.buf)
	}
	if a.room != nil {
		putRoom(a.room)
	}
	*a = lookahead{}
}

// unread puts p, which it takes over, before the bytes that a holds.
func (a *lookahead) unread(pool *bufpool.Pool, p []byte) {
	p = append(p, a.bytes()...)
	a.release(pool)
	a.spill = p
}

// extend appends the bytes of b, which it takes over.
func (a *lookahead) extend(pool *bufpool.Pool, b *bufpool.Buffer) {
	held := a.bytes()
	switch size := len(held) + len(b.Bytes()); {
	case a.unused():
		a.buf = b
		return
	case size <= cap(a.spill):
		a.spill = append(held, b.Bytes()...)
	case a.buf == nil || size > bufpool.Size:
		room := getRoom(size + size/2) // or a reader that keeps much would move it at every call
		spill := append(append((*room)[:0], held...), b.Bytes()...)
		a.release(pool)
		a.spill, a.room = spill, room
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
	a.buf = nil
	if b == nil {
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

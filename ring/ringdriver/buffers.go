package ringdriver

import (
	"math/bits"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/poll/bufpool"
	"github.com/percore/percore/ring"
)

const (
	bufferGroup  = 0
	initialDepth = 32
	// The stock is too shallow if it runs out while it has no more than this many
	// buffers for each socket of a poll, and too deep if it always has more.
	buffersPerSocket = 4
	// reviewAfter is how many buffers are used between looks at whether it is too deep.
	reviewAfter = 1 << 14
)

// A supply keeps the kernel stocked with receive buffers.
//
// The kernel uses its stock oldest first, so a deep stock walks through memory
// that the cache has forgotten. Its depth therefore follows the number of
// sockets that receive at once, and not their bytes: one bulk stream can empty
// any stock, and is then better read directly.
//
// An id is a place in the stock, not a buffer: a filled buffer goes to its
// socket, and the place is restocked from the pool.
type supply struct {
	queue  *queue
	ring   *ring.BufferRing  // nil if buffers are provided by requests
	places []*bufpool.Buffer // by id
	vacant []uint16

	depth, limit int // depth is zero until the first receive
	// These count since the last restock.
	sockets int
	last    *poll.FD
	ranOut  bool
	// These count since the last review.
	used, mostSockets int
}

func (s *supply) useRing() (err error) {
	s.ring, err = s.queue.ring.NewBufferRing(bufferGroup, 1<<bits.Len(uint(s.limit-1)))
	return err
}

// open stocks s for a receive that is about to be queued.
func (s *supply) open() {
	s.depth = max(s.depth, min(initialDepth, s.limit))
	s.restock()
}

// demand notes that fd was given a buffer, or that there was none for it.
func (s *supply) demand(fd *poll.FD, met bool) {
	s.ranOut = s.ranOut || !met
	if fd != s.last {
		s.sockets, s.last = s.sockets+1, fd
	}
}

func (s *supply) take(id uint16) *bufpool.Buffer {
	b := s.places[id]
	s.places[id] = nil
	s.vacant = append(s.vacant, id)
	s.used++
	return b
}

func (s *supply) adjustDepth() {
	if s.ranOut && s.depth <= s.sockets*buffersPerSocket {
		s.depth = min(2*s.depth, s.limit)
	}
	s.mostSockets = max(s.mostSockets, s.sockets)
	if s.used >= reviewAfter {
		if s.depth > max(s.mostSockets*buffersPerSocket, initialDepth) {
			s.depth = max(s.depth/2, initialDepth)
		}
		s.used, s.mostSockets = 0, 0
	}
	s.sockets, s.last, s.ranOut = 0, nil, false
}

func (s *supply) restock() {
	if s.sockets > 0 {
		s.adjustDepth()
	}
	for len(s.places) < s.depth {
		s.vacant = append(s.vacant, uint16(len(s.places)))
		s.places = append(s.places, nil)
	}
	spare := len(s.places) - s.depth
	if len(s.vacant) <= spare {
		return
	}
	for _, id := range s.vacant[spare:] {
		b := s.queue.table.Buffers.Get()
		s.places[id] = b
		if s.ring != nil {
			s.ring.Add(id, b.Mem[:])
		} else {
			s.queue.next().ProvideBuffer(tagProvide.with(int(id)), bufferGroup, id, b.Mem[:])
		}
	}
	s.vacant = s.vacant[:spare]
	if s.ring != nil {
		s.ring.Publish()
	}
}

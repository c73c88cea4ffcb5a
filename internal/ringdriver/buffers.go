package ringdriver

import (
	"math/bits"

	"github.com/percore/percore/internal/bufpool"
	"github.com/percore/percore/ring"
)

const (
	bufferGroup  = 0
	initialDepth = 32
)

// A supply keeps the kernel stocked with receive buffers.
//
// The kernel uses its stock oldest first, so a deep stock walks through memory
// that the cache has forgotten. The stock therefore starts shallow and doubles
// only when it runs out. An id is a place in the stock, not a buffer: a filled
// buffer goes to its socket, and the place is restocked from the pool.
type supply struct {
	queue  *queue
	ring   *ring.BufferRing  // nil if buffers are provided by requests
	places []*bufpool.Buffer // by id
	vacant []uint16
	limit  int
	ranOut bool
}

func (s *supply) useRing() (err error) {
	s.ring, err = s.queue.ring.NewBufferRing(bufferGroup, 1<<bits.Len(uint(s.limit-1)))
	return err
}

// deepen adds places until there are depth, within the limit.
func (s *supply) deepen(depth int) {
	for len(s.places) < min(depth, s.limit) {
		s.vacant = append(s.vacant, uint16(len(s.places)))
		s.places = append(s.places, nil)
	}
}

func (s *supply) take(id uint16) *bufpool.Buffer {
	b := s.places[id]
	s.places[id] = nil
	s.vacant = append(s.vacant, id)
	return b
}

func (s *supply) restock() {
	if s.ranOut {
		s.ranOut = false
		s.deepen(2 * len(s.places))
	}
	if len(s.vacant) == 0 {
		return
	}
	for _, id := range s.vacant {
		b := s.queue.table.Pool.Get()
		s.places[id] = b
		if s.ring != nil {
			s.ring.Add(id, b.Mem[:])
		} else {
			s.queue.next().ProvideBuffer(tagProvide.with(int(id)), bufferGroup, id, b.Mem[:])
		}
	}
	s.vacant = s.vacant[:0]
	if s.ring != nil {
		s.ring.Publish()
	}
}

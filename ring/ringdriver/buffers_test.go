package ringdriver

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/percore/percore/internal/poll"
)

func TestStockFollowsSocketsAndNotBytes(t *testing.T) {
	s := supply{depth: initialDepth, limit: 1024}
	fds := make([]poll.FD, 200)
	// poll has that many sockets each ask for that many buffers.
	poll := func(sockets, each int) {
		for i := range sockets * each {
			s.demand(&fds[i/each], i < s.depth)
		}
		s.used += min(sockets*each, s.depth)
		s.adjustDepth()
	}
	for range 100 {
		poll(2, 500)
	}
	assert.Equal(t, initialDepth, s.depth, "bulk streams")
	for range 1000 {
		poll(200, 1)
	}
	assert.Equal(t, 256, s.depth, "many sockets")
	for range 4 * reviewAfter {
		poll(1, 1)
	}
	assert.Equal(t, initialDepth, s.depth, "calm again")
}

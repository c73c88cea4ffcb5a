package ringdriver

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/ring"
)

func TestUnknownOperationPanicsWithItsName(t *testing.T) {
	q := &queue{table: &poll.Table{World: world.Real}, overflow: make([]ring.SQE, 1)} // which spares it a ring
	assert.PanicsWithValue(t, "percore: the ring cannot run the operation Code(99)", func() { q.submit(&poll.Op{Code: 99}) })
	assert.PanicsWithValue(t, "percore: the blocking pool cannot run the operation Send", func() { (&poll.Op{Code: poll.Send}).Perform(world.Real) })
}

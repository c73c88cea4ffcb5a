package load

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/percore/percore/bench/internal/payload"
	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

// These are the workloads that have one request in flight on each connection.

// lostAfter is when a datagram counts as lost.
const lostAfter = 500 * time.Millisecond

// origin gives each connection its own stretch of the payload, so that a reply
// sent to the wrong one is noticed.
func origin(index int) int64 { return int64(index) * 7919 }

// exchange sends request and expects the payload from offset on, as much as fills reply.
func exchange(t *core.Task, conn *net.Conn, request, reply []byte, offset int64) error {
	if _, err := conn.Write(request).Await(t); err != nil {
		return err
	}
	if _, err := conn.ReadFull(reply).Await(t); err != nil {
		return err
	}
	if !payload.Matches(offset, reply) {
		return errCorrupt
	}
	return nil
}

// converse makes d's next request, and checks the reply as it arrives.
func converse(t *core.Task, conn *net.Conn, d *dialogue) error {
	_, err := conn.Write(d.next()).Await(t)
	for whole := false; err == nil && !whole; {
		buf, failure := conn.Receive().Await(t)
		if failure != nil {
			return failure
		}
		whole, err = d.received(buf.Bytes())
		buf.Release()
	}
	return err
}

// churn connects for each request. It ends with a reset, or the ports left in
// TIME-WAIT would be what is measured.
func (s *shard) churn(index int) func(*core.Task, int64) error {
	d := newDialogue(s.round.Load, index)
	return func(t *core.Task, _ int64) error {
		conn, err := s.dial(t)
		if err != nil {
			return err
		}
		defer conn.Reset() //nolint:errcheck // it is open
		return converse(t, conn, &d)
	}
}

// keepAlive makes every request on conn.
func (s *shard) keepAlive(conn *net.Conn, index int) func(*core.Task, int64) error {
	d := newDialogue(s.round.Load, index)
	return func(t *core.Task, _ int64) error {
		if err := converse(t, conn, &d); err != nil {
			return fmt.Errorf("%w; %w", err, errFatal)
		}
		return nil
	}
}

// readFile asks for a random block of the server's file by its offset.
func (s *shard) readFile(conn *net.Conn, index int) func(*core.Task, int64) error {
	size := int64(s.round.MessageSize)
	request, reply := make([]byte, 8), make([]byte, size)
	random := rand.New(rand.NewPCG(uint64(s.start), uint64(index)))
	return func(t *core.Task, _ int64) error {
		offset := random.Int64N(payload.FileSize/size) * size
		binary.BigEndian.PutUint64(request, uint64(offset))
		if err := exchange(t, conn, request, reply, offset); err != nil {
			return fmt.Errorf("%w; %w", err, errFatal)
		}
		return nil
	}
}

func (s *shard) datagrams(plan schedule) future.Future[struct{}] {
	return core.Async(func(t *core.Task) (struct{}, error) {
		conn, err := net.DialPacket("udp", s.round.Address).Await(t)
		if err != nil {
			return struct{}{}, err
		}
		defer conn.Close()
		size := s.round.MessageSize
		reply := make([]byte, size+1)
		plan.loop(t, func(t *core.Task, n int64) error {
			offset := origin(plan.index) + n
			_ = conn.SetReadDeadline(s.home.Time(s.home.Recent()).Add(lostAfter)) // it is open
			if _, err := conn.Write(payload.At(offset, size)).Await(t); err != nil {
				return err
			}
			got, err := conn.Read(reply).Await(t)
			if err == nil && (got != size || !payload.Matches(offset, reply[:size])) {
				return errCorrupt
			}
			return err
		})
		return struct{}{}, nil
	})
}

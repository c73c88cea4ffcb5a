package ringdriver

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/ring"
)

// A tag names a request: its kind in the low byte, and above that the slot of
// a descriptor or of an operation. Tags need no generation. Neither slot is
// reused before its request's last completion, and a cancel runs before any
// entry queued after it, so it cannot hit a successor.
type tag uint64

const (
	tagWatchIn    = tag(poll.In)
	tagWatchOut   = tag(poll.Out)
	tagWatchBreak = tag(poll.Break)
	tagFetch      = tag(3)
	tagOp         = tag(4)
	tagProvide    = tag(5)
	tagCancel     = tag(0x80) // added to the tag of its target
)

func (t tag) with(index int) uint64 { return uint64(index)<<8 | uint64(t) }
func (t tag) kind() tag             { return t & 0xff }
func (t tag) index() int            { return int(t >> 8) }

// A queue is a ring that never refuses an entry, with its operations in flight.
type queue struct {
	table    *poll.Table
	ring     *ring.Ring
	features []string

	// overflow holds, in order, the entries that found the ring full.
	overflow []ring.SQE

	ops       []*poll.Op // by slot
	freeSlots []uint32
	memory    []byte // registered

	reaped [128]ring.CQE
}

func (q *queue) note(feature string, present bool) bool {
	if present {
		q.features = append(q.features, feature)
	}
	return present
}

// next returns an entry to be filled at once.
func (q *queue) next() *ring.SQE {
	q.table.Operations++
	if len(q.overflow) == 0 {
		if s := q.ring.Next(); s != nil {
			return s
		}
	}
	q.overflow = append(q.overflow, ring.SQE{})
	return &q.overflow[len(q.overflow)-1]
}

// enter submits every entry that the kernel will take, and waits if it took all.
func (q *queue) enter(timeout time.Duration) {
	for moved := 0; len(q.overflow) > 0; {
		if s := q.ring.Next(); s != nil {
			*s = q.overflow[moved]
			moved++
			if moved == len(q.overflow) {
				q.overflow = q.overflow[:0]
			}
			continue
		}
		queued := q.ring.Queued()
		q.check(q.ring.Submit())
		if q.ring.Queued() == queued {
			// The kernel wants its completions reaped first.
			q.overflow = q.overflow[:copy(q.overflow, q.overflow[moved:])]
			return
		}
	}
	if timeout != 0 {
		q.check(q.ring.Wait(timeout))
	} else if q.ring.NeedsSubmit() {
		q.check(q.ring.Submit())
	}
}

func (q *queue) check(err error) {
	q.table.Entries++
	if err != nil {
		panic(err) // the ring is broken or lost a completion; nothing can be promised
	}
}

func (q *queue) inFlight() int { return len(q.ops) - len(q.freeSlots) }

// sendFlags leave the wait for room to Watch. The kernel's own wait ties up a
// worker thread if the peer has half-closed.
const sendFlags = unix.MSG_NOSIGNAL | unix.MSG_DONTWAIT

func (q *queue) submit(op *poll.Op) {
	if n := len(q.freeSlots); n > 0 {
		op.Slot, q.freeSlots = q.freeSlots[n-1], q.freeSlots[:n-1]
		q.ops[op.Slot] = op
	} else {
		op.Slot, q.ops = uint32(len(q.ops)), append(q.ops, op)
	}
	s, tag := q.next(), tagOp.with(int(op.Slot))
	switch code := op.Code; {
	case code == poll.Send:
		s.Send(tag, op.Sys, op.Buf, sendFlags)
	case code == poll.SendVector:
		s.SendMsg(tag, op.Sys, &op.Msg, sendFlags)
	case code == poll.SendZeroCopy:
		s.SendZeroCopy(tag, op.Sys, op.Buf, sendFlags)
	case code == poll.ReadAt && op.Fixed:
		s.ReadFixed(tag, op.Sys, op.Buf, op.Offset, 0)
	case code == poll.ReadAt:
		s.Readv(tag, op.Sys, op.Iov, op.Offset)
	case code == poll.WriteAt && op.Fixed:
		s.WriteFixed(tag, op.Sys, op.Buf, op.Offset, 0)
	case code == poll.WriteAt:
		s.Writev(tag, op.Sys, op.Iov, op.Offset)
	case code == poll.Allocate:
		s.Fallocate(tag, op.Sys, op.Mode, op.Offset, op.Length)
	case code == poll.Sync, code == poll.DataSync:
		s.Fsync(tag, op.Sys, code == poll.DataSync)
	default:
		panic("percore: the ring cannot run the operation " + code.String())
	}
}

func (q *queue) complete(c ring.CQE) {
	op := q.ops[tag(c.Tag).index()]
	if !c.Notification() {
		op.N, op.Errno = max(int(c.Result), 0), c.Errno()
	}
	op.Lent = c.More()
	if op.Lent {
		return
	}
	q.ops[op.Slot] = nil
	q.freeSlots = append(q.freeSlots, op.Slot)
	op.Complete()
}

func (q *queue) registerMemory(mem []byte) bool {
	if q.memory != nil || q.ring.RegisterBuffers(mem) != nil {
		return false
	}
	q.memory = mem
	return true
}

// leaked keeps alive what the kernel may still touch: closing a ring does not
// wait for its requests.
var leaked struct {
	sync.Mutex
	queues []*queue
}

func (q *queue) close() {
	if q.inFlight() > 0 || q.table.Open() > 0 {
		leaked.Lock()
		leaked.queues = append(leaked.queues, q)
		leaked.Unlock()
	}
	_ = q.ring.Close() // the core is gone whatever close says
}

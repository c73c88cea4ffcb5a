package ringdriver

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/poll/bufpool"
	"github.com/percore/percore/ring"
)

// In FD.Marks, bit k says that the request of kind k is in flight, and bit
// k+cancelShift that it is to be cancelled.
const cancelShift = 4

// watchEvents holds the events that end a watch in each direction.
var watchEvents = [...]uint16{
	poll.In:    unix.POLLIN,
	poll.Out:   unix.POLLOUT | unix.POLLERR | unix.POLLHUP,
	poll.Break: unix.POLLERR,
}

// A socketDriver runs sockets and files on one ring.
type socketDriver struct {
	*queue
	buffers   supply
	multishot bool
	// unbounded says that the kernel has refused to bound a multishot receive.
	unbounded bool
	// stopped holds the descriptors whose last receive of this Poll stopped short.
	stopped []*poll.FD
	// missed holds the targets of cancels that found nothing to cancel.
	missed []tag
}

func newSocketDriver(q *queue, o Options) *socketDriver {
	q.note("provided buffers", true)
	q.note("zero-copy send", q.ring.Supports(ring.OpSendZeroCopy))
	q.note("no iowait", q.ring.Has(ring.FeatureNoIOWait))
	return &socketDriver{queue: q, buffers: supply{queue: q, limit: o.Buffers}}
}

func (d *socketDriver) Features() []string { return d.features }

func (d *socketDriver) Watch(fd *poll.FD, dir poll.Dir) {
	kind := tag(dir)
	if fd.Marks&(1<<kind) != 0 {
		return
	}
	fd.Marks |= 1 << kind
	fd.Hold()
	d.next().Poll(kind.with(fd.Slot()), fd.Sys(), watchEvents[dir])
}

func (d *socketDriver) Fetch(fd *poll.FD) bool {
	fd.Marks |= 1 << tagFetch
	tag := tagFetch.with(fd.Slot())
	// Buffers provided by requests must be queued ahead of the receive.
	d.buffers.open()
	// Multishot goes on only while the socket reports more to read, which
	// only TCP does on every kernel, and counts a pending end as more. Nor may it
	// start at urgent data: see pass.
	switch s, multishot := d.next(), d.multishot && fd.Kind == poll.TCP && fd.Emptied; {
	case multishot && !d.unbounded:
		s.RecvProvided(tag, fd.Sys(), bufferGroup, 0, ring.Multishot)
		s.EndAfter(poll.MaxFetch)
	case multishot && fd.Calm():
		s.RecvProvided(tag, fd.Sys(), bufferGroup, 0, ring.Multishot)
	default:
		s.RecvProvided(tag, fd.Sys(), bufferGroup, bufpool.Size, 0)
	}
	return true
}

func (d *socketDriver) Halt(fd *poll.FD) { d.cancelOn(fd, tagFetch) }

func (d *socketDriver) Forget(fd *poll.FD) {
	d.cancelOn(fd, tagWatchIn)
	d.cancelOn(fd, tagWatchOut)
	d.cancelOn(fd, tagWatchBreak)
	if fd.Marks != 0 && fd.Closed() && (fd.Kind == poll.Listener || fd.Kind == poll.Datagram) {
		d.letGo(fd)
	}
}

func (d *socketDriver) cancelOn(fd *poll.FD, kind tag) {
	if fd.Marks&(1<<kind) != 0 && fd.Marks&(1<<(kind+cancelShift)) == 0 {
		fd.Marks |= 1 << (kind + cancelShift)
		d.cancel(tag(kind.with(fd.Slot())))
	}
}

func (d *socketDriver) cancel(target tag) { d.next().Cancel(uint64(target|tagCancel), uint64(target)) }

func (d *socketDriver) Runs(code poll.Code) bool {
	return code != poll.SendZeroCopy || d.ring.Supports(ring.OpSendZeroCopy)
}

func (d *socketDriver) Submit(op *poll.Op) { d.submit(op) }

func (d *socketDriver) Cancel(op *poll.Op) {
	// File operations run to their end, as they do on the blocking pool.
	if op.Code.IsSend() && !op.Cancelling {
		op.Cancelling = true
		d.cancel(tag(tagOp.with(int(op.Slot))))
	}
}

func (d *socketDriver) RegisterMemory(mem []byte) bool {
	// Older kernels would first wait for every armed poll, that is for ever.
	return d.ring.Has(ring.FeatureResourceTags) && d.registerMemory(mem)
}

// maxPasses bounds the entries into the kernel of one Poll. With many more, buffers
// wait so long for their tasks that they leave the cache.
const maxPasses = 3

// Poll makes several passes if the kernel holds completions back, as it does beyond
// twenty. Tasks run faster in a long batch, in which their code stays warm.
func (d *socketDriver) Poll(timeout time.Duration) bool {
	delivered := d.pass(timeout)
	for passes := 1; passes < maxPasses && d.table.Behind; passes++ {
		delivered = d.pass(0) || delivered
	}
	return delivered
}

func (d *socketDriver) pass(timeout time.Duration) (delivered bool) {
	d.buffers.restock()
	d.enter(timeout)
	for {
		batch := d.ring.Reap(d.reaped[:])
		if d.table.Crowded() {
			d.prefetch(batch)
		}
		for _, c := range batch {
			d.dispatch(c)
		}
		delivered = delivered || len(batch) > 0
		if len(batch) < len(d.reaped) {
			break
		}
	}
	for _, target := range d.missed {
		if d.stillToCancel(target) {
			d.cancel(target)
		}
	}
	d.missed = d.missed[:0]
	// A multishot receive that meets urgent data while a signal is pending takes
	// the socket for empty, and would wait for the next segment.
	for _, fd := range d.stopped {
		d.Halt(fd)
	}
	clear(d.stopped)
	d.stopped = d.stopped[:0]
	d.table.Behind = d.ring.NeedsSubmit() || len(d.overflow) > 0
	return delivered
}

func (d *socketDriver) prefetch(batch []ring.CQE) {
	for _, c := range batch {
		if t := tag(c.Tag); t.kind() == tagFetch {
			d.table.Lookup(t.index()).Prefetch()
		}
	}
	for _, c := range batch {
		if t := tag(c.Tag); t.kind() == tagFetch {
			d.table.Lookup(t.index()).PrefetchReader()
		}
	}
}

// stillToCancel reports whether a request outlived a cancel that caught it
// between two attempts.
func (d *socketDriver) stillToCancel(target tag) bool {
	if target.kind() == tagOp {
		op := d.ops[target.index()]
		return op != nil && op.Cancelling && !op.Lent
	}
	fd := d.table.Lookup(target.index())
	return fd != nil && fd.Marks&(1<<(target.kind()+cancelShift)) != 0
}

func (d *socketDriver) dispatch(c ring.CQE) {
	switch t := tag(c.Tag); t.kind() {
	case tagOp:
		d.complete(c)
	case tagFetch:
		d.fetched(d.table.Lookup(t.index()), c)
	case tagWatchIn, tagWatchOut, tagWatchBreak:
		d.watched(d.table.Lookup(t.index()), c)
	case tagProvide:
		if c.Result < 0 {
			d.table.Buffers.Put(d.buffers.take(uint16(t.index())))
		}
	default:
		if c.Result < 0 {
			d.missed = append(d.missed, t&^tagCancel)
		}
	}
}

// watched notifies once fd's poll has ended. Many kernels end any poll as soon as
// the peer has half-closed, and only a multishot poll waits on after that.
func (d *socketDriver) watched(fd *poll.FD, c ring.CQE) {
	kind := tag(c.Tag).kind()
	early := kind != tagWatchIn && c.Result > 0 && uint16(c.Result)&watchEvents[kind] == 0
	switch {
	case c.More():
		if !early {
			d.cancelOn(fd, kind)
		}
	case early && fd.Marks&(1<<(kind+cancelShift)) == 0:
		d.next().PollMultishot(c.Tag, fd.Sys(), watchEvents[kind])
	default:
		unmark(fd, kind)
		fd.Notify(poll.Dir(kind)) // on an error too: the direct call will explain
		fd.Release()
	}
}

func unmark(fd *poll.FD, kind tag) { fd.Marks &^= 1<<kind | 1<<(kind+cancelShift) }

// fetched takes the payload before it looks at More: the last completion of a
// multishot request can carry one.
func (d *socketDriver) fetched(fd *poll.FD, c ring.CQE) {
	if id, ok := c.Buffer(); ok {
		d.buffers.demand(fd, true)
		if b := d.buffers.take(id); c.Result > 0 {
			b.End = int(c.Result)
			fd.Received(b)
		} else {
			d.table.Buffers.Put(b)
		}
	}
	switch {
	case c.Result == 0:
		fd.ReceivedEnd()
	case c.Errno() == unix.ENOBUFS:
		d.buffers.demand(fd, false)
	case c.Errno() == unix.EINVAL && fd.Kind == poll.TCP:
		d.unbounded = true
	}
	fd.Emptied = c.Result > 0 && !c.Unread()
	if last := len(d.stopped) - 1; last >= 0 && d.stopped[last] == fd {
		d.stopped = slices.Delete(d.stopped, last, last+1) // it went on
	}
	if c.More() && c.Unread() && c.Result < bufpool.Size && fd.Kind == poll.TCP {
		d.stopped = append(d.stopped, fd)
	}
	if !c.More() {
		unmark(fd, tagFetch)
		fd.FetchEnded(c.Errno())
	}
}

func (d *socketDriver) Close() {
	if d.buffers.ring != nil {
		_ = d.buffers.ring.Close() // closing the ring unregisters it anyway
	}
	d.close()
}

package load

import (
	"cmp"
	"context"
	"io"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/bench/internal/payload"
	"github.com/percore/percore/bench/internal/result"
	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/ring"
)

// A Lean generator applies the plainest loads for less than any server spends on
// them. Each core has one bare ring and an array of clients, with no tasks and no
// timers. A request costs one completion, and a batch one system call and one
// reading of the clock. The upstream of a relay is served from the same ring.
type Lean struct {
	// UpstreamPort is where a relay is to connect. It answers only during rounds.
	UpstreamPort int
	upstreams    []*upstream // one for each core, if the load is relayed
}

const (
	// leanBuffer is the size of each receive. A message that fits also fits an
	// empty socket, so no send has to wait.
	leanBuffer = 4096
	// leanConnections fit the upstream's backlog, where they wait for the round.
	leanConnections = 2048

	noSocket = -1
)

var leanRing = ring.Config{Entries: 512, Completions: 2 * leanConnections, Flags: ring.SubmitAll | ring.SingleIssuer | ring.DeferTaskRun}

// NewLean returns a generator for l on the cores of rt, or nil if l is not plain
// enough, or if rt is not on io_uring-full, or has left no room for another ring.
func NewLean(l result.Load, rt *core.Runtime) (*Lean, error) {
	plain := l.Workload == result.Echo || l.Workload == result.Proxy || l.Workload == result.Churn ||
		l.Workload.IsHTTP() && l.MessageSize <= payload.MaxPath
	if !plain || l.OpenLoop() || l.Depth > 1 || l.HTTPS || l.MessageSize > leanBuffer ||
		l.Connections+l.IdleConnections > leanConnections || rt.Backend().Name != core.IOUringFull || !ringFits() {
		return nil, nil
	}
	g := new(Lean)
	if !l.Workload.Relayed() {
		return g, nil
	}
	for range rt.Cores() {
		u, err := newUpstream(g.UpstreamPort, l.Workload.IsHTTP())
		if err != nil {
			g.Close()
			return nil, err
		}
		g.upstreams = append(g.upstreams, u)
		g.UpstreamPort = u.port
	}
	return g, nil
}

func ringFits() bool {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r, err := ring.New(leanRing)
	return err == nil && r.Close() == nil
}

// Close closes the upstream.
func (g *Lean) Close() {
	for _, u := range g.upstreams {
		u.close()
	}
}

// A request's tag is one of these, plus the index of its client or the
// descriptor of its upstream connection.
const (
	tagReply uint64 = iota << 32
	tagRequest
	tagAccept
	tagUpstream
	tagIgnored
)

// A queue is a ring that counts the receives and accepts in flight.
type queue struct {
	*ring.Ring
	pending int
	failure error
}

func (q *queue) next() *ring.SQE {
	for q.failure == nil {
		if entry := q.Next(); entry != nil {
			return entry
		}
		q.failure = q.Submit()
	}
	return new(ring.SQE) // the loop ends before it waits for this
}

func (q *queue) send(tag uint64, fd int, p []byte) {
	entry := q.next()
	entry.Send(tag, fd, p, unix.MSG_NOSIGNAL|unix.MSG_WAITALL)
	entry.SkipSuccess()
}

func (q *queue) receive(tag uint64, fd int, p []byte) {
	entry := q.next()
	entry.Recv(tag, fd, p, 0)
	entry.ExpectEmpty()
	q.pending++
}

// A leanClient has one receive in flight until it is done.
type leanClient struct {
	dialogue
	fd      int
	askedAt int64
	buf     []byte
	done    bool
}

// A leanLoop is one core's part of a round.
type leanLoop struct {
	*shard
	queue
	clients  []leanClient
	active   int // clients that are not done
	upstream *upstream
	server   unix.Sockaddr // nil unless each request has a connection of its own
	batch    [256]ring.CQE
}

// drive keeps s's core to itself until the round is over.
func (g *Lean) drive(ctx context.Context, s *shard) error {
	r, err := ring.New(leanRing)
	if err != nil {
		return err
	}
	defer r.Close()
	if err := r.RegisterSelf(); err != nil {
		return err
	}
	l := &leanLoop{shard: s, queue: queue{Ring: r}, clients: make([]leanClient, s.share(s.round.Connections))}
	size := min(s.round.MessageSize+512, leanBuffer) // with room for a head, or for a byte too many
	buffers := make([]byte, len(l.clients)*size)
	for i := range l.clients {
		c := &l.clients[i]
		c.dialogue = newDialogue(s.round.Load, s.first+i*s.step)
		c.buf = buffers[i*size:][:size]
		c.fd = noSocket
	}
	if err := l.takeSockets(); err != nil {
		return err
	}
	if g.upstreams != nil {
		l.upstream = g.upstreams[s.first]
		l.upstream.resume(&l.queue)
	}
	l.run(ctx)
	l.stop()
	return l.failure
}

// takeSockets gives the clients the shard's connections, which stay open and unused
// until the round is over. Clients that connect anew need only the address of one.
func (l *leanLoop) takeSockets() error {
	for i := range l.clients {
		raw, err := l.conns[i].SyscallConn()
		if err != nil {
			return err
		}
		var fd int
		if err := raw.Control(func(sys uintptr) { fd = int(sys) }); err != nil {
			return err
		}
		if l.round.reconnects() {
			l.server, err = unix.Getpeername(fd)
			return cmp.Or(err, l.conns[i].Reset())
		}
		l.clients[i].fd = fd
	}
	return nil
}

// reconnect gives c a new connection, for which its first send will wait.
func (l *leanLoop) reconnect(c *leanClient) (err error) {
	c.disconnect()
	family := unix.AF_INET6
	if _, is4 := l.server.(*unix.SockaddrInet4); is4 {
		family = unix.AF_INET
	}
	c.fd, err = unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if err := unix.Connect(c.fd, l.server); err != unix.EINPROGRESS {
		return err
	}
	return nil
}

// disconnect resets, or the ports left in TIME-WAIT would be what is measured.
func (c *leanClient) disconnect() {
	if c.fd != noSocket {
		world.Real.ResetOnClose(c.fd)
		world.Real.Close(c.fd)
	}
}

func (l *leanLoop) run(ctx context.Context) {
	now := l.home.Now()
	l.active = len(l.clients)
	for i := range l.clients {
		l.ask(i, now)
	}
	going := func() bool { return l.failure == nil && ctx.Err() == nil }
	for now < l.begin && going() {
		now = l.turn(l.begin - now)
	}
	before := l.mark()
	for now < l.end && going() {
		now = l.turn(l.end - now)
	}
	l.busy = l.mark() - before

	// This core's upstream may be serving the clients of other cores.
	l.round.unfinished.Add(int32(min(l.active, 1)) - 1)
	for giveUp := now + int64(patience); l.round.unfinished.Load() > 0 && now < giveUp && going(); {
		had := l.active
		now = l.turn(int64(time.Millisecond))
		if had > 0 && l.active == 0 {
			l.round.unfinished.Add(-1)
		}
	}
}

// turn waits for completions, deals with them, and returns when they came.
func (l *leanLoop) turn(timeout int64) (now int64) {
	const heedContext = 100 * time.Millisecond
	l.failure = cmp.Or(l.failure, l.Wait(min(time.Duration(timeout), heedContext)))
	now = l.home.Now()
	for _, event := range l.Reap(l.batch[:]) {
		i := int(uint32(event.Tag))
		switch event.Tag - uint64(i) {
		case tagReply:
			l.pending--
			l.replied(i, event, now)
		case tagRequest: // only a failure is posted
			l.finish(i, failureOf(event))
		case tagAccept:
			l.pending--
			l.upstream.accepted(&l.queue, event)
		case tagUpstream:
			l.pending--
			l.upstream.received(&l.queue, i, event)
		}
	}
	return now
}

func failureOf(event ring.CQE) error {
	if errno := event.Errno(); errno != 0 {
		return errno
	}
	return io.ErrUnexpectedEOF
}

func (l *leanLoop) ask(i int, now int64) {
	c := &l.clients[i]
	c.askedAt = now
	if l.server != nil {
		if err := l.reconnect(c); err != nil {
			l.finish(i, err)
			return
		}
	}
	l.send(tagRequest+uint64(i), c.fd, c.next())
	l.receive(tagReply+uint64(i), c.fd, c.buf)
}

func (l *leanLoop) replied(i int, event ring.CQE, now int64) {
	c := &l.clients[i]
	if c.done || event.Result <= 0 {
		l.finish(i, failureOf(event))
		return
	}
	switch whole, err := c.received(c.buf[:event.Result]); {
	case err != nil:
		l.finish(i, err)
	case !whole:
		l.receive(tagReply+uint64(i), c.fd, c.buf)
	case now < l.end:
		l.answered(c.askedAt, now)
		l.ask(i, now)
	default:
		l.answered(c.askedAt, now)
		l.finish(i, nil)
	}
}

// finish ends a client, unless it has ended.
func (l *leanLoop) finish(i int, err error) {
	if l.clients[i].done {
		return
	}
	l.clients[i].done = true
	l.active--
	if err != nil {
		l.failed(err)
	}
}

// stop takes every buffer back from the kernel.
func (l *leanLoop) stop() {
	for i := range l.clients {
		l.finish(i, errSilent)
		l.queue.next().Cancel(tagIgnored, tagReply+uint64(i))
	}
	if l.upstream != nil {
		l.upstream.pause(&l.queue)
	}
	for l.pending > 0 && l.failure == nil {
		l.turn(int64(patience))
	}
	if l.server != nil {
		for i := range l.clients {
			l.clients[i].disconnect()
		}
	}
}

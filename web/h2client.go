package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web/internal/h2"
)

const (
	defaultH2IdleTimeout = time.Minute
	// A connection that has been silent for this long since a request takes no more.
	// A PING would tell more, but gRPC servers hang up on clients that send them.
	maxSilence = 30 * time.Second
	// A connection whose window has been shut for this long is passed over, since
	// streams that the server does not read have used it up.
	maxChoked = 20 * time.Millisecond
	// spareTime is how long a connection that chose HTTP/1.1 waits to be taken.
	spareTime = time.Second
)

const errNoSettings = timeoutError("the server did not begin HTTP/2 in time")

// An h2Client is the future of the task that owns one HTTP/2 connection to an
// upstream. It connects, waits for the server's SETTINGS, is established, is
// retired, and ends when its last stream has.
type h2Client struct {
	h2Wire
	pool    *h2Pool
	dialing future.Future[dialed]   // nil once it is ready
	sparing future.Future[struct{}] // the wait for pool.spare to be taken

	calls    int     // that are not closed
	refusals int     // since the latest answer
	askedAt  instant // of the first request since the latest input
	chokedAt instant // or unset
	deadline instant // for the SETTINGS, and then of idleness

	established bool
	used        bool // it has had a stream
	retired     bool // it takes no more
	cancelled   bool
}

func newH2Client(p *h2Pool) *h2Client {
	c := &h2Client{pool: p, dialing: p.upstream.dialing(p.upstream.tls)}
	c.patient = true
	return c
}

// free returns how many more streams c can take now.
func (c *h2Client) free() int {
	if c.askedAt > c.heard && c.wire.alarm.now()-c.askedAt > int64(maxSilence) && !c.retired {
		c.retired = true
		c.rouse()
	}
	if !c.established || c.retired || c.wire.outErr != nil || c.backlogged() {
		return 0
	}
	if c.chokedAt != unset && c.wire.alarm.now()-c.chokedAt > int64(maxChoked) && c.pool.mayGrow() {
		return 0
	}
	return c.proto.Room()
}

func (c *h2Client) Cancel() { c.cancelled = true }

func (c *h2Client) Poll(cx *future.Context) future.Poll[struct{}] {
	p := c.pool
	if c.dialing != nil {
		c.connect(cx)
	}
	switch {
	case c.sparing != nil:
		c.awaitTaker(cx)
	case c.dialing == nil && !c.closed:
		c.serve(cx)
	}
	if c.closed {
		c.retired = true
		p.clients = without(p.clients, c)
		p.upstream.h2.remove(c.wire.owner)
	}
	p.balance()
	return future.Poll[struct{}]{Ready: c.closed}
}

func (c *h2Client) connect(cx *future.Context) {
	p, u := c.pool, c.pool.upstream
	if c.cancelled {
		c.dialing.Cancel()
	}
	result := c.dialing.Poll(cx)
	if !result.Ready {
		return
	}
	c.dialing = nil
	switch d := result.Value; {
	case result.Err != nil:
		c.closed = true
		c.giveUp(result.Err)
	case d.tls != nil && d.tls.NegotiatedProtocol != h2Protocol:
		u.h2.declined.Store(true)
		c.retired, c.sparing = true, core.Sleep(spareTime)
		p.dropSpare()
		p.spare = d.conn
	default:
		c.open(cx, d.conn, u.client.bodyTimeout())
		c.proto = h2.NewClient(h2.Config{MaxHeaderList: u.client.maxHeadBytes(), Scratch: &c.shared.scratch})
		c.checkTLS(d.tls)
		c.wire.owner = cx.Waker()
		u.h2.add(c.wire.owner)
	}
}

// giveUp retires a connection that came to nothing.
func (c *h2Client) giveUp(err error) {
	c.retired = true
	if errors.Is(err, context.Canceled) {
		err = net.ErrClosed // the runtime is stopping, and nobody cancelled the waiters
	}
	c.pool.dialFailed(err)
}

func (c *h2Client) awaitTaker(cx *future.Context) {
	if c.cancelled {
		c.sparing.Cancel()
	}
	if c.sparing.Poll(cx).Ready {
		c.closed = true
		c.pool.dropSpare()
	}
}

func (p *h2Pool) dropSpare() {
	if p.spare != nil {
		_ = p.spare.Close() // nothing was sent on it
		p.spare = nil
	}
}

func (c *h2Client) serve(cx *future.Context) {
	cx.WakerFor("HTTP/2 frames")
	c.polling = true
	if c.cancelled {
		c.stop()
	}
	if !c.closed && !c.finishing {
		c.resume()
	}
	if !c.closed && !c.finishing {
		c.receive()
		c.abandon()
		c.watchServer()
		c.send()
		c.admit()
	}
	switch {
	case c.retired || !c.proto.Spent():
	case c.used:
		c.retired = true
	case c.established:
		c.giveUp(errRefused) // which is worth a few more tries
	default:
		c.giveUp(fmt.Errorf("the server does not speak HTTP/2: %w", c.proto.Err()))
	}
	if !c.closed && c.retired && c.proto.Streams() == 0 {
		c.proto.GoAway()
		c.finish()
	}
	c.polling = false
}

// stop ends the connection at once, and politely if it is idle.
func (c *h2Client) stop() {
	if c.proto.Streams() == 0 && c.wire.flushed() {
		c.proto.Abandon(net.ErrClosed)
		c.closed = true
		c.wire.close(true)
	}
	c.fail(net.ErrClosed)
}

// watchServer applies the timeouts of the connection. Those of bodies are the streams'.
func (c *h2Client) watchServer() {
	u, alarm := c.pool.upstream, &c.wire.alarm
	if !c.established && c.proto.Greeted() {
		c.established, c.deadline = true, unset
		c.pool.capacity = max(c.proto.Room(), 1)
	}
	if !c.proto.Choked() {
		c.chokedAt = unset
	} else if c.chokedAt == unset {
		c.chokedAt = alarm.now()
	}
	switch {
	case u.h2.closed.Load():
		c.retired = true
	case !c.established:
		if alarm.overdue(&c.deadline, u.client.connectTimeout()) {
			c.fail(errNoSettings)
		}
	case c.calls > 0 || len(c.pool.waiters)+c.pool.promised > 0:
		c.deadline = unset
	case u.client.MaxIdleConns < 0 || alarm.overdue(&c.deadline, cmp.Or(u.client.IdleTimeout, defaultH2IdleTimeout)):
		c.retired = true
	}
	if !c.closed {
		c.tidy()
	}
}

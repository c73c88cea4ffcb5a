// Package h2 is HTTP/2 (RFC 9113) as a state machine with no I/O and no clock.
//
// The owner of a [Conn] feeds it the peer's bytes, hears of streams through an
// [Acceptor] and [Receiver]s, and sends what gathers in [Conn.Out]. Whatever
// reaches a Receiver is well formed, and means the same in HTTP/1.1.
//
// Server push is disabled, and priorities are checked and ignored.
package h2

import (
	"cmp"
	"encoding/binary"
	"time"
)

// Config holds the limits of a connection. Zero means the default.
type Config struct {
	// MaxStreams bounds the streams that are open at once.
	MaxStreams int
	// MaxHeaderList bounds a head or trailers: names, values, and 32 bytes for each field.
	MaxHeaderList int
	// Scratch is where heads are decoded. Connections that are never fed at the
	// same time can share one, so that an idle one holds none.
	Scratch *Head
}

// An Acceptor takes the requests that reach a server.
type Acceptor interface {
	// Accept returns an unused Stream with its Receiver set, whose Head method is called next.
	Accept() *Stream
}

// A Conn is one end of a connection. It is for one goroutine at a time.
type Conn struct {
	// Out holds the frames to send, until [Conn.Take]. Between calls the owner
	// may move them to other memory.
	Out   []byte
	batch uint64 // counts the calls of Take

	config   Config
	acceptor Acceptor // nil in a client
	err      error
	now      time.Duration // of the latest Feed

	in      input
	block   block
	encoder encoder

	streams    []entry // those that are not closed, by rising ID
	unreleased int
	lastID     uint32 // of the newest stream; those above are idle
	// A closed stream leaves no record but these.
	lastReset       uint32 // up to here, frames may have crossed a RST_STREAM of ours
	gapFrom, gapEnd uint32 // the latest IDs that the client skipped

	sendWindow     int
	widestWindow   int // that sendWindow has been
	receiveWindow  int
	credit         int // bytes that were consumed and are not yet returned
	growth         int // of the open streams' windows
	peerWindow     int // its SETTINGS_INITIAL_WINDOW_SIZE
	peerMaxStreams int
	peerMaxList    int

	resets, pings, settings, empties allowance

	drain      drainStep
	lastTaken  uint32 // what our final GOAWAY said
	greeted    bool   // the peer's first SETTINGS has come
	peerLeft   bool   // it has sent GOAWAY
	leftOthers bool   // its GOAWAY let some streams through
}

type drainStep uint8

const (
	serving drainStep = iota
	warned            // the first GOAWAY is sent, and requests under way are still taken
	drained           // the final GOAWAY is sent
)

// The payloads of our PING frames.
const (
	drainPing = "draining"
	probePing = "anybody?"
)

// NewServer returns the server's end of a connection, with its preface in Out.
func NewServer(config Config, acceptor Acceptor) *Conn {
	c := newConn(config)
	c.acceptor = acceptor
	c.in.preface = Preface
	c.greet(settingMaxStreams, c.config.MaxStreams)
	return c
}

// NewClient returns the client's end of a connection, with its preface in Out.
func NewClient(config Config) *Conn {
	c := newConn(config)
	c.Out = append(c.Out, Preface...)
	c.greet(settingEnablePush, 0)
	return c
}

func newConn(config Config) *Conn {
	config.MaxStreams = cmp.Or(config.MaxStreams, DefaultMaxStreams)
	config.MaxHeaderList = cmp.Or(config.MaxHeaderList, DefaultMaxHeaderList)
	if config.Scratch == nil {
		config.Scratch = new(Head)
	}
	c := &Conn{
		config:         config,
		sendWindow:     initialWindow,
		peerWindow:     initialWindow,
		peerMaxStreams: maxStreamID,
		peerMaxList:    maxWindow,
	}
	c.encoder.init()
	c.block.init(config.Scratch)
	return c
}

// greet sends our only SETTINGS, and opens the connection's window so far that
// every stream can fill its own: no set of stalled streams holds up another.
func (c *Conn) greet(setting uint16, value int) {
	c.Out = appendHeader(c.Out, 12, frameSettings, 0, 0)
	c.Out = appendSetting(c.Out, setting, value)
	c.Out = appendSetting(c.Out, settingMaxHeaderList, c.config.MaxHeaderList)
	c.receiveWindow = int(min(int64(c.config.MaxStreams)*initialWindow+maxGrowth+creditBatch, maxWindow))
	c.Out = appendWord(c.Out, frameWindowUpdate, 0, uint32(c.receiveWindow-initialWindow))
}

func (c *Conn) isServer() bool { return c.acceptor != nil }

// Take returns Out, and leaves nil in its place.
func (c *Conn) Take() []byte {
	out := c.Out
	c.Out = nil
	c.batch++
	return out
}

// Err returns why the connection has ended, or nil. Once it has, the owner
// sends Out and closes.
func (c *Conn) Err() error { return c.err }

// Streams returns how many streams are not closed.
func (c *Conn) Streams() int { return len(c.streams) }

// Greeted reports whether the peer's preface has come.
func (c *Conn) Greeted() bool { return c.greeted }

// Spent reports whether no stream will ever be opened again.
func (c *Conn) Spent() bool {
	if c.err != nil || c.drain == drained {
		return true
	}
	return !c.isServer() && (c.peerLeft || c.lastID >= maxStreamID)
}

// LeftOthers reports whether the peer has sent a GOAWAY by which it takes some streams.
func (c *Conn) LeftOthers() bool { return c.leftOthers }

// Room returns how many more streams a client can open now. It has none until
// the server has stated its limit.
func (c *Conn) Room() int {
	if !c.greeted || c.Spent() {
		return 0
	}
	return max(min(c.peerMaxStreams, c.config.MaxStreams)-len(c.streams), 0)
}

// PeerMaxHeaderList returns the size of the largest head that the peer says it takes.
func (c *Conn) PeerMaxHeaderList() int { return c.peerMaxList }

// Ping asks the peer for a sign of life.
func (c *Conn) Ping() { c.ping(probePing) }

func (c *Conn) ping(payload string) {
	if c.err == nil {
		c.Out = append(appendHeader(c.Out, len(payload), framePing, 0, 0), payload...)
	}
}

// Drain tells a client to open no more streams. Those that are under way are
// still taken, until a PING has made the round trip or [Conn.GoAway] is called.
func (c *Conn) Drain() {
	if c.drain == serving && c.err == nil {
		c.drain = warned
		c.appendGoAway(maxStreamID, NoError, "")
		c.ping(drainPing)
	}
}

// GoAway sends the final GOAWAY. Open streams go on, and new ones are ignored.
func (c *Conn) GoAway() {
	if c.drain != drained && c.err == nil {
		c.finalGoAway(NoError, "")
	}
}

func (c *Conn) finalGoAway(code Code, reason string) {
	if c.drain != drained && c.isServer() {
		c.lastTaken = c.lastID
	}
	c.drain = drained
	c.appendGoAway(c.lastTaken, code, reason)
}

func (c *Conn) appendGoAway(last uint32, code Code, reason string) {
	c.Out = appendHeader(c.Out, 8+len(reason), frameGoAway, 0, 0)
	c.Out = binary.BigEndian.AppendUint32(c.Out, last)
	c.Out = binary.BigEndian.AppendUint32(c.Out, uint32(code))
	c.Out = append(c.Out, reason...)
}

// Fail ends the connection with a GOAWAY, and with it every stream.
func (c *Conn) Fail(code Code, reason string) {
	if c.err == nil {
		c.finalGoAway(code, reason)
		c.Abandon(Error{Code: code, Reason: reason})
	}
}

// Abandon ends every stream with err and sends nothing, for when the transport is gone.
func (c *Conn) Abandon(err error) {
	if c.err == nil {
		c.err = err
		c.endStreamsAbove(0, err)
	}
}

func (c *Conn) endStreamsAbove(id uint32, err error) {
	for len(c.streams) > 0 {
		s := c.streams[len(c.streams)-1].stream
		if s.id <= id {
			return
		}
		c.close(s)
		s.Receiver.Reset(err)
	}
}

// Trim lets go of the memory that only a busy connection needs.
func (c *Conn) Trim() {
	if len(c.streams) == 0 {
		c.streams = nil
	}
	if len(c.in.partial) == 0 {
		c.in.partial = nil
	}
	if c.block.stream == 0 {
		c.block.trim()
	}
}

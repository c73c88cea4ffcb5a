package h2

import (
	"slices"
	"time"
)

// A Receiver hears what the peer sends on one stream: heads, of which all but the
// last are interim responses, then data, then perhaps trailers. Its methods may
// call any method of the Conn but Feed, and must not keep their arguments.
type Receiver interface {
	// Head delivers a head. With end, the message has nothing more.
	Head(h *Head, end bool)
	// Data delivers a piece of the body, which counts against the windows until
	// it is passed to [Conn.Consume]. With end, the body is complete and p may be empty.
	Data(p []byte, end bool)
	// Trailers delivers the fields that end the message.
	Trailers(h *Head)
	// Reset says that the stream has closed before both messages were complete,
	// other than by [Conn.Reset]. A message that had ended is still good.
	Reset(err error)
}

// A Stream is one exchange. Its owner provides the memory, and can use it again
// after [Conn.Release].
//
// It is idle while id is zero. After that, sending and receiving tell which
// halves are open, and it is in Conn.streams while either is.
type Stream struct {
	Receiver Receiver

	id        uint32
	sending   bool
	receiving bool
	headSent  bool // the final one
	headSeen  bool // the final one
	credited  bool // the peer has sent a WINDOW_UPDATE for it
	bodiless  bool // the request was HEAD

	// The latest frame that was sent begins at this place in that batch of output.
	latest int
	batch  uint64

	born          time.Duration
	remaining     int64 // of the body that is being received, or -1 if unknown
	sendWindow    int
	receiveWindow int
	size          int // of the receive window, when nothing is held or owed
	held          int // bytes that were delivered and not consumed
}

// ID returns the stream's identifier.
func (s *Stream) ID() uint32 { return s.id }

// Sending reports whether our message can go on.
func (s *Stream) Sending() bool { return s.sending }

// Receiving reports whether the peer's message can go on.
func (s *Stream) Receiving() bool { return s.receiving }

// Credited reports whether the peer has widened the stream's window.
func (s *Stream) Credited() bool { return s.credited }

func (s *Stream) closed() bool { return !s.sending && !s.receiving }

// An entry keeps the ID beside the pointer, so that a search touches no stream.
type entry struct {
	id     uint32
	stream *Stream
}

// search returns where the stream id is or would be in c.streams.
func (c *Conn) search(id uint32) int {
	low, high := 0, len(c.streams)
	for low < high {
		middle := int(uint(low+high) / 2)
		if c.streams[middle].id < id {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

// find returns nil for a stream that is idle or closed.
func (c *Conn) find(id uint32) *Stream {
	if i := c.search(id); i < len(c.streams) && c.streams[i].id == id {
		return c.streams[i].stream
	}
	return nil
}

// idle reports whether id was never opened. With no push, even ones never are.
func (c *Conn) idle(id uint32) bool { return id > c.lastID || id%2 == 0 }

func (c *Conn) open(s *Stream, id uint32) {
	if s.id != 0 {
		panic("percore: an HTTP/2 stream was opened before its release")
	}
	*s = Stream{
		Receiver:      s.Receiver,
		id:            id,
		sending:       true,
		receiving:     true,
		born:          c.now,
		remaining:     -1,
		sendWindow:    c.peerWindow,
		receiveWindow: initialWindow,
		size:          initialWindow,
	}
	c.streams = append(c.streams, entry{id, s})
	c.unreleased++
}

// close takes s out of the table. What it holds goes back to the connection's
// window, which is sized for the open streams only.
func (c *Conn) close(s *Stream) {
	s.sending, s.receiving = false, false
	i := c.search(s.id)
	c.streams = slices.Delete(c.streams, i, i+1)
	c.growth -= s.size - initialWindow
	c.returnCredit(s.held)
	s.held = 0
	if c.in.target == s {
		c.in.target = nil
	}
}

func (c *Conn) endSending(s *Stream) {
	s.sending = false
	if !s.receiving {
		c.close(s)
	}
}

func (c *Conn) endReceiving(s *Stream) {
	s.receiving = false
	if !s.sending {
		c.close(s)
	}
}

// Reset closes s with a RST_STREAM, unless it is closed.
func (c *Conn) Reset(s *Stream, code Code) {
	if !s.closed() {
		c.appendReset(s.id, code)
		c.close(s)
	}
}

func (c *Conn) appendReset(id uint32, code Code) {
	c.lastReset = max(c.lastReset, id)
	c.Out = appendWord(c.Out, frameReset, id, uint32(code))
}

// Release says that the work on s is over, and cancels it unless it is closed.
func (c *Conn) Release(s *Stream) {
	if s.id != 0 {
		c.Reset(s, Cancel)
		c.unreleased--
		s.id = 0
	}
}

// reject answers the peer's mistake with a stream error. That counts as a reset
// of its own, or it could have us do its resetting.
func (c *Conn) reject(s *Stream, code Code, reason string) {
	c.Reset(s, code)
	s.Receiver.Reset(Error{Code: code, Reason: reason})
	if c.isServer() {
		c.charge(&c.resets, &resetRate)
	}
}

// rejectID is reject for an ID that has no Stream.
func (c *Conn) rejectID(id uint32, code Code) {
	c.appendReset(id, code)
	c.charge(&c.resets, &resetRate)
}

// Consume says that n of the bytes delivered on s have left memory, so that the
// peer may send more.
func (c *Conn) Consume(s *Stream, n int) {
	if s.closed() {
		return
	}
	s.held -= n
	c.returnCredit(n)
	owed := s.size - s.receiveWindow - s.held
	if !s.receiving || owed < s.size/4 {
		return
	}
	if s.held == 0 && owed >= s.size/2 { // the window, not the consumer, sets the pace
		more := min(s.size, maxStreamWindow-s.size, maxGrowth-c.growth)
		s.size += more
		c.growth += more
		owed += more
	}
	s.receiveWindow += owed
	c.Out = appendWord(c.Out, frameWindowUpdate, s.id, uint32(owed))
}

// Starved reports whether the peer waits for us to consume before it can send on s.
func (s *Stream) Starved() bool { return s.receiveWindow == 0 }

func (c *Conn) returnCredit(n int) {
	c.credit += n
	if c.credit >= creditBatch && c.err == nil {
		c.Out = appendWord(c.Out, frameWindowUpdate, 0, uint32(c.credit))
		c.receiveWindow += c.credit
		c.credit = 0
	}
}

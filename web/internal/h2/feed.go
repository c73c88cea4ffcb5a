package h2

import "time"

// input is how far the current frame has come. The payload of DATA is passed on
// piece by piece; any other is gathered, if it does not come whole.
type input struct {
	preface string // what is still expected of it
	raw     [headerSize]byte
	rawLen  int
	header  header
	inFrame bool // header is that of a frame whose payload has not all come
	partial []byte

	// For DATA:
	target      *Stream // nil if the payload is discarded
	awaitingPad bool    // the length of the padding comes next
	data, pad   int     // bytes still to come
}

// Feed takes the next bytes from the peer, and keeps no reference to them. now is
// the time on any clock that never goes back. It returns [Conn.Err].
func (c *Conn) Feed(p []byte, now time.Duration) error {
	c.now = now
	in := &c.in
	if in.preface != "" {
		p = c.feedPreface(p)
	}
	for c.err == nil && len(p) > 0 {
		if !in.inFrame {
			p = c.feedHeader(p)
			if !in.inFrame || c.err != nil {
				break
			}
		}
		if in.header.kind == frameData {
			p = c.feedData(p)
		} else {
			p = c.feedPayload(p)
		}
	}
	return c.err
}

// InHead returns the ID of the stream whose field block has begun and not ended,
// or zero. Until it ends, no other stream can make progress.
func (c *Conn) InHead() uint32 {
	if c.in.inFrame && c.in.header.kind == frameHeaders {
		return c.in.header.stream
	}
	return c.block.stream
}

func (c *Conn) feedPreface(p []byte) []byte {
	n := min(len(p), len(c.in.preface))
	if string(p[:n]) != c.in.preface[:n] {
		c.Fail(ProtocolError, "the connection does not begin with the preface")
	}
	c.in.preface = c.in.preface[n:]
	return p[n:]
}

func (c *Conn) feedHeader(p []byte) []byte {
	in := &c.in
	if in.rawLen == 0 && len(p) >= headerSize {
		in.header = parseHeader(p)
		p = p[headerSize:]
	} else {
		n := copy(in.raw[in.rawLen:], p)
		in.rawLen += n
		p = p[n:]
		if in.rawLen < headerSize {
			return p
		}
		in.header = parseHeader(in.raw[:])
		in.rawLen = 0
	}
	in.inFrame = true
	switch h := in.header; {
	case !c.greeted && (h.kind != frameSettings || h.has(flagAck)):
		c.Fail(ProtocolError, "the peer did not begin with SETTINGS")
	case h.length > maxPayload:
		c.Fail(FrameSizeError, "a frame is larger than 16384 bytes")
	case c.block.stream != 0 && (h.kind != frameContinuation || h.stream != c.block.stream):
		c.Fail(ProtocolError, "a field block is interrupted")
	case h.kind == frameData:
		c.beginData(h)
	}
	return p
}

func (c *Conn) feedPayload(p []byte) []byte {
	in := &c.in
	n := min(len(p), in.header.length-len(in.partial))
	payload := p[:n]
	if n < in.header.length {
		in.partial = append(in.partial, payload...)
		if len(in.partial) < in.header.length {
			return nil
		}
		payload = in.partial
		in.partial = in.partial[:0]
	}
	in.inFrame = false
	c.onFrame(in.header, payload)
	return p[n:]
}

func (c *Conn) beginData(h header) {
	in := &c.in
	in.target = nil
	in.awaitingPad = h.has(flagPadded)
	in.data, in.pad = h.length, 0
	c.receiveWindow -= h.length
	s := c.find(h.stream)
	switch {
	case s == nil && c.idle(h.stream):
		c.Fail(ProtocolError, "DATA on a stream that was never opened")
	case in.awaitingPad && h.length == 0:
		c.Fail(FrameSizeError, "DATA is too short for its padding")
	case c.receiveWindow < 0:
		c.Fail(FlowControlError, "DATA exceeds the connection's window")
	case s == nil:
		if h.stream > c.lastReset {
			c.rejectID(h.stream, StreamClosed)
		}
	case !s.receiving:
		c.reject(s, StreamClosed, "DATA after the end of the message")
	case !s.headSeen:
		c.reject(s, ProtocolError, "DATA before the head")
	case h.length > s.receiveWindow:
		c.reject(s, FlowControlError, "DATA exceeds the stream's window")
	default:
		in.target = s
	}
	if !in.awaitingPad && c.err == nil {
		c.checkDataLength()
	}
}

// checkDataLength runs before any of a frame's data is delivered.
func (c *Conn) checkDataLength() {
	in := &c.in
	s, end := in.target, in.header.has(flagEndStream)
	if in.data == 0 && (s == nil || !end) {
		c.chargeEmpty()
	}
	if in.target == nil || s.remaining < 0 {
		return
	}
	s.remaining -= int64(in.data)
	if s.remaining < 0 || end && s.remaining > 0 {
		c.reject(s, ProtocolError, wrongLength)
	}
}

func (c *Conn) feedData(p []byte) []byte {
	in := &c.in
	overhead := 0
	if in.awaitingPad {
		if len(p) == 0 {
			return nil
		}
		in.awaitingPad = false
		in.pad = int(p[0])
		in.data -= 1 + in.pad
		if in.data < 0 {
			c.Fail(ProtocolError, "DATA has more padding than payload")
			return nil
		}
		p, overhead = p[1:], 1
		c.checkDataLength()
	}
	data := p[:min(len(p), in.data)]
	in.data -= len(data)
	padding := min(len(p)-len(data), in.pad)
	in.pad -= padding
	overhead += padding
	in.inFrame = in.data+in.pad > 0
	c.deliver(data, overhead, !in.inFrame && in.header.has(flagEndStream))
	return p[len(data)+padding:]
}

func (c *Conn) deliver(data []byte, overhead int, end bool) {
	s, size := c.in.target, len(data)+overhead
	if s == nil {
		c.returnCredit(size)
		return
	}
	s.receiveWindow -= size
	s.held += size
	if overhead > 0 {
		c.Consume(s, overhead)
	}
	if end {
		c.endReceiving(s)
	}
	if end || len(data) > 0 {
		s.Receiver.Data(data, end)
	}
}

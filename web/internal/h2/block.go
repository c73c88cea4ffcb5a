package h2

import "golang.org/x/net/http2/hpack"

const (
	dependsOnItself = "a stream depends on itself"
	wrongLength     = "the body's length is not its content-length"
)

// A block is the field block that is being received. It is decoded only when it
// is whole, which is what lets connections share a Head.
type block struct {
	decoder       *hpack.Decoder
	stream        uint32 // zero between blocks
	end           bool   // it ends the stream
	selfDependent bool
	continuations int
	fragments     []byte
}

func (b *block) init(scratch *Head) { b.decoder = hpack.NewDecoder(tableSize, scratch.add) }

// harmless is a field block that leaves a decoder's table as it is.
var harmless = []byte{0x82}

func (b *block) trim() {
	b.fragments = nil
	// The decoder points into its last input, and so keeps it from being collected.
	b.decoder.SetEmitEnabled(false)
	_ = b.decode(harmless)
	b.decoder.SetEmitEnabled(true)
}

func (b *block) decode(p []byte) error {
	if _, err := b.decoder.Write(p); err != nil {
		return err
	}
	return b.decoder.Close()
}

func (c *Conn) onHeaders(h header, p []byte) {
	if h.stream%2 == 0 || !c.isServer() && c.idle(h.stream) {
		c.Fail(ProtocolError, "HEADERS on a stream that the peer may not open")
		return
	}
	fixed, pad := 0, 0
	if h.has(flagPadded) {
		fixed++
	}
	if h.has(flagPriority) {
		fixed += 5
	}
	if len(p) < fixed {
		c.Fail(FrameSizeError, "HEADERS is too short for its flags")
		return
	}
	if h.has(flagPadded) {
		pad = int(p[0])
	}
	if pad > len(p)-fixed {
		c.Fail(ProtocolError, "HEADERS has more padding than payload")
		return
	}
	b := &c.block
	b.end = h.has(flagEndStream)
	b.selfDependent = h.has(flagPriority) && uint31(p[fixed-5:]) == h.stream
	p = p[fixed : len(p)-pad]
	if h.has(flagEndHeaders) {
		c.onBlock(h.stream, p)
		return
	}
	b.stream, b.continuations = h.stream, 0
	b.fragments = append(b.fragments[:0], p...)
}

func (c *Conn) onContinuation(h header, p []byte) {
	b := &c.block
	b.continuations++
	// A head somewhat over the limit is still decoded, so that only its stream fails.
	largest := 2*c.config.MaxHeaderList + maxPayload
	switch {
	case b.stream == 0:
		c.Fail(ProtocolError, "CONTINUATION without HEADERS")
	case b.continuations > spareContinuations+largest/maxPayload:
		c.Fail(EnhanceYourCalm, "too many CONTINUATION frames")
	case len(b.fragments)+len(p) > largest:
		c.Fail(EnhanceYourCalm, "a field block is far over the limit")
	default:
		b.fragments = append(b.fragments, p...)
		if h.has(flagEndHeaders) {
			b.stream = 0
			c.onBlock(h.stream, b.fragments)
		}
	}
}

// onBlock decodes even a block that nobody wants, since each may change the table.
func (c *Conn) onBlock(id uint32, p []byte) {
	var s *Stream
	if id <= c.lastID {
		s = c.find(id)
	}
	kind := trailers
	switch {
	case id > c.lastID:
		kind = request
	case s != nil && !s.headSeen:
		kind = response
	}
	h := c.config.Scratch
	h.begin(kind, c.config.MaxHeaderList)
	if err := c.block.decode(p); err != nil {
		c.Fail(CompressionError, "a field block cannot be decoded")
		return
	}
	h.finish()
	if c.block.selfDependent {
		h.fault = dependsOnItself
	}
	switch {
	case kind == request:
		c.onRequest(id, h)
	case s == nil:
		c.onStrayBlock(id)
	case !s.receiving:
		c.reject(s, StreamClosed, "HEADERS after the end of the message")
	case h.fault != "":
		c.reject(s, ProtocolError, h.fault)
	case h.TooLarge:
		c.reject(s, EnhanceYourCalm, "the fields are over the size limit")
	case kind == response:
		c.onResponse(s, h)
	default:
		c.onTrailers(s, h)
	}
}

func (c *Conn) onRequest(id uint32, h *Head) {
	if id > c.lastID+2 {
		c.gapFrom, c.gapEnd = c.lastID+1, id
	}
	c.lastID = id
	end := c.block.end
	switch {
	case c.drain == drained:
		c.lastReset = id
		c.charge(&c.resets, &resetRate)
	case h.fault != "" || end && h.Length > 0:
		c.rejectID(id, ProtocolError)
	case len(c.streams) >= c.config.MaxStreams || c.unreleased >= unreleasedFactor*c.config.MaxStreams:
		c.rejectID(id, RefusedStream)
	default:
		s := c.acceptor.Accept()
		c.open(s, id)
		c.empties.earn(&emptyRate, 4)
		s.headSeen = true
		s.remaining = h.Length
		s.receiving = !end
		s.Receiver.Head(h, end)
	}
}

func (c *Conn) onStrayBlock(id uint32) {
	switch {
	case c.gapFrom <= id && id < c.gapEnd:
		c.Fail(ProtocolError, "a new stream has a lower identifier than an earlier one")
	case id > c.lastReset:
		c.Fail(StreamClosed, "HEADERS on a closed stream")
	default:
		c.chargeEmpty()
	}
}

func (c *Conn) onResponse(s *Stream, h *Head) {
	end := c.block.end
	if h.Status < 200 {
		if end {
			c.reject(s, ProtocolError, "an interim response ends the stream")
		} else if c.charge(&c.empties, &emptyRate) {
			s.Receiver.Head(h, false)
		}
		return
	}
	s.headSeen = true
	s.remaining = h.Length
	if s.bodiless || h.Status == 204 || h.Status == 304 {
		s.remaining = 0
	}
	if end && s.remaining > 0 {
		c.reject(s, ProtocolError, wrongLength)
		return
	}
	if end {
		c.endReceiving(s)
	}
	s.Receiver.Head(h, end)
}

func (c *Conn) onTrailers(s *Stream, h *Head) {
	switch {
	case !c.block.end:
		c.reject(s, ProtocolError, "trailers do not end the stream")
	case s.remaining > 0:
		c.reject(s, ProtocolError, wrongLength)
	default:
		c.endReceiving(s)
		s.Receiver.Trailers(h)
	}
}

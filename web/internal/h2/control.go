package h2

import "encoding/binary"

// onFrame acts on a whole frame of any type but DATA.
func (c *Conn) onFrame(h header, p []byte) {
	switch h.kind {
	case frameHeaders:
		c.onHeaders(h, p)
	case frameContinuation:
		c.onContinuation(h, p)
	case frameWindowUpdate:
		c.onWindowUpdate(h, p)
	case frameReset:
		c.onReset(h, p)
	case framePing:
		c.onPing(h, p)
	case frameSettings:
		c.onSettings(h, p)
	case framePriority:
		c.onPriority(h, p)
	case frameGoAway:
		c.onGoAway(h, p)
	case framePushPromise:
		c.Fail(ProtocolError, "PUSH_PROMISE, though push is disabled")
	default:
		c.chargeEmpty()
	}
}

func (c *Conn) onWindowUpdate(h header, p []byte) {
	if len(p) != 4 {
		c.Fail(FrameSizeError, "WINDOW_UPDATE is not 4 bytes long")
		return
	}
	n := int(uint31(p))
	s := c.find(h.stream)
	switch {
	case h.stream == 0 && n == 0:
		c.Fail(ProtocolError, "WINDOW_UPDATE of zero")
	case h.stream == 0 && c.sendWindow > maxWindow-n:
		c.Fail(FlowControlError, "the connection's window overflows")
	case h.stream == 0:
		c.sendWindow += n
		c.widestWindow = max(c.widestWindow, c.sendWindow)
	case c.idle(h.stream):
		c.Fail(ProtocolError, "WINDOW_UPDATE on a stream that was never opened")
	case s == nil:
	case n == 0:
		c.reject(s, ProtocolError, "WINDOW_UPDATE of zero")
	case s.sendWindow > maxWindow-n:
		c.reject(s, FlowControlError, "the stream's window overflows")
	default:
		s.sendWindow += n
		s.credited = true
	}
	if n < smallIncrement {
		c.chargeEmpty()
	}
}

func (c *Conn) onReset(h header, p []byte) {
	s := c.find(h.stream)
	switch {
	case len(p) != 4:
		c.Fail(FrameSizeError, "RST_STREAM is not 4 bytes long")
	case c.idle(h.stream):
		c.Fail(ProtocolError, "RST_STREAM on a stream that was never opened")
	case s == nil:
		c.chargeEmpty()
	default:
		rapid := c.isServer() && !s.headSent && c.now-s.born < youth
		c.close(s)
		s.Receiver.Reset(Error{Code: Code(binary.BigEndian.Uint32(p)), Reason: "the peer reset the stream", Remote: true})
		if rapid {
			c.charge(&c.resets, &resetRate)
		}
	}
}

func (c *Conn) onPing(h header, p []byte) {
	switch {
	case h.stream != 0:
		c.Fail(ProtocolError, "PING on a stream")
	case len(p) != 8:
		c.Fail(FrameSizeError, "PING is not 8 bytes long")
	case !c.charge(&c.pings, &pingRate):
	case !h.has(flagAck):
		c.Out = append(appendHeader(c.Out, len(p), framePing, flagAck, 0), p...)
	case c.drain == warned && string(p) == drainPing:
		c.GoAway()
	}
}

func (c *Conn) onSettings(h header, p []byte) {
	switch {
	case h.stream != 0:
		c.Fail(ProtocolError, "SETTINGS on a stream")
	case len(p)%6 != 0 || h.has(flagAck) && len(p) > 0:
		c.Fail(FrameSizeError, "SETTINGS has a wrong length")
	case len(p) > 6*maxSettings:
		c.Fail(EnhanceYourCalm, "SETTINGS has too many entries")
	case !c.charge(&c.settings, &settingsRate):
	case !h.has(flagAck): // none of our settings waits for its acknowledgement
		for ; len(p) > 0 && c.err == nil; p = p[6:] {
			c.apply(binary.BigEndian.Uint16(p), binary.BigEndian.Uint32(p[2:]))
		}
		if c.err == nil {
			c.greeted = true
			c.Out = appendHeader(c.Out, 0, frameSettings, flagAck, 0)
		}
	}
}

func (c *Conn) apply(setting uint16, value uint32) {
	capped := int(min(value, maxWindow))
	switch setting {
	case settingTableSize:
		c.encoder.limit(capped)
	case settingEnablePush:
		if value > 1 || value == 1 && !c.isServer() {
			c.Fail(ProtocolError, "SETTINGS_ENABLE_PUSH has a wrong value")
		}
	case settingMaxStreams:
		c.peerMaxStreams = capped
	case settingInitialWindow:
		if value > maxWindow {
			c.Fail(FlowControlError, "SETTINGS_INITIAL_WINDOW_SIZE is too large")
			return
		}
		c.setPeerWindow(capped)
	case settingMaxFrameSize:
		if value < maxPayload || value >= 1<<24 {
			c.Fail(ProtocolError, "SETTINGS_MAX_FRAME_SIZE is out of range")
		}
	case settingMaxHeaderList:
		c.peerMaxList = capped
	}
}

func (c *Conn) setPeerWindow(size int) {
	change := size - c.peerWindow
	c.peerWindow = size
	for _, e := range c.streams {
		if change > 0 && e.stream.sendWindow > maxWindow-change {
			c.Fail(FlowControlError, "SETTINGS_INITIAL_WINDOW_SIZE makes a window overflow")
			return
		}
		e.stream.sendWindow += change
	}
}

func (c *Conn) onPriority(h header, p []byte) {
	switch {
	case h.stream == 0:
		c.Fail(ProtocolError, "PRIORITY without a stream")
	case len(p) != 5:
		c.rejectPriority(h.stream, FrameSizeError, "PRIORITY is not 5 bytes long")
	case uint31(p) == h.stream:
		c.rejectPriority(h.stream, ProtocolError, dependsOnItself)
	default:
		c.chargeEmpty()
	}
}

// rejectPriority ends the connection if the stream is not one that may be reset.
func (c *Conn) rejectPriority(id uint32, code Code, reason string) {
	if s := c.find(id); s != nil {
		c.reject(s, code, reason)
	} else {
		c.Fail(code, reason)
	}
}

func (c *Conn) onGoAway(h header, p []byte) {
	switch {
	case h.stream != 0:
		c.Fail(ProtocolError, "GOAWAY on a stream")
	case len(p) < 8:
		c.Fail(FrameSizeError, "GOAWAY is too short")
	default:
		c.peerLeft, c.leftOthers = true, uint31(p) > 0
		if !c.isServer() {
			c.endStreamsAbove(uint31(p), Error{Code: RefusedStream, Reason: "the server is going away", Remote: true})
		}
		c.chargeEmpty()
	}
}

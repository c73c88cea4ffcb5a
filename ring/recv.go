package ring

// EndAfter makes the multishot receive in s end with the completion that brings
// its total to size bytes. Kernels that cannot do that fail it with EINVAL.
func (s *SQE) EndAfter(size uint32) { s.total = size }

// Unread reports whether a receive left bytes, or the end of the stream, in the
// socket. False proves nothing.
func (c CQE) Unread() bool { return c.flags&(1<<2) != 0 }

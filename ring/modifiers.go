package ring

const sqeSkipSuccess = 1 << 6

// SkipSuccess makes the request in s post no completion unless it fails. A send
// with MSG_WAITALL also fails by being short. The caller must learn in some other
// way, such as from a reply, that the kernel is done with the request's memory.
// It needs Linux 5.17.
func (s *SQE) SkipSuccess() { s.flags |= sqeSkipSuccess }

// ExpectEmpty gives the [SQE.Recv] in s the mode [PollFirst]. It needs Linux 5.19.
func (s *SQE) ExpectEmpty() { s.modifier |= uint16(PollFirst) }

package main

import (
	"net"
	"sync"
	"syscall"
)

// maxUnsent bounds the replies that are held for a client that is not reading.
const maxUnsent = 64 << 20

// A sender writes to a client without waiting for it, since many clients read
// only when they have written a whole pipeline. What the kernel takes at once
// costs no second goroutine.
type sender struct {
	conn *net.TCPConn
	raw  syscall.RawConn
	try  func(fd uintptr) // writes what it can of unsent; made once, to spare an allocation

	mu      sync.Mutex
	changed sync.Cond
	unsent  []byte
	queue   []byte
	sending int // bytes that the goroutine has in hand; -1 if there is none
	err     error
}

func newSender(conn *net.TCPConn) *sender {
	s := &sender{conn: conn, sending: -1}
	s.raw, s.err = conn.SyscallConn()
	s.changed.L = &s.mu
	s.try = func(fd uintptr) {
		n, _ := syscall.Write(int(fd), s.unsent) // send meets a lasting error again
		s.unsent = s.unsent[max(n, 0):]
	}
	return s
}

func (s *sender) write(p []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.err == nil && len(s.queue)+s.sending > maxUnsent {
		s.changed.Wait()
	}
	s.unsent = p
	if s.err == nil && s.sending < 0 {
		s.err = s.raw.Control(s.try)
	}
	if s.err == nil && len(s.unsent) > 0 {
		s.queue = append(s.queue, s.unsent...)
		if s.sending < 0 {
			s.sending = 0
			go s.send()
		}
	}
	return s.err
}

func (s *sender) send() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.err == nil && len(s.queue) > 0 {
		p := s.queue
		s.queue, s.sending = nil, len(p)
		s.changed.Broadcast()
		s.mu.Unlock()
		_, err := s.conn.Write(p)
		s.mu.Lock()
		s.err = err
	}
	s.sending = -1
	s.changed.Broadcast()
}

func (s *sender) flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.sending >= 0 {
		s.changed.Wait()
	}
	return s.err
}

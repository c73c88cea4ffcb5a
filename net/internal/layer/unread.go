package layer

import "sync"

// An Unread holds what a connection had read ahead when it was handed off to
// goroutines, any number of which may use it.
type Unread struct {
	mu   sync.Mutex
	held []byte
}

// Set makes p, which u takes over, its content.
func (u *Unread) Set(p []byte) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.held = p
}

// Take moves the first bytes to p, and returns their count.
func (u *Unread) Take(p []byte) int {
	u.mu.Lock()
	defer u.mu.Unlock()
	n := copy(p, u.held)
	u.held = u.held[n:]
	if len(u.held) == 0 {
		u.held = nil
	}
	return n
}

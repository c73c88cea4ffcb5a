package h2

// Some servers, net/http among them, give a connection no more window than one
// stream, and return it only as handlers read. A handler that does not read would
// then stop the requests of all our clients. So a client keeps a reserve, from
// which a stream can have only a small loan until the server has read that.
const (
	// minSharedWindow is the least window of which a reserve is kept.
	minSharedWindow = 256 << 10
	// minLoan is what net/http wants to have read before it returns credit.
	minLoan = 4 << 10
	maxLoan = 16 << 10
)

// reserve returns how much of the connection's window is only for loans. It is
// under a half, since some servers return no credit until they have read that.
func (c *Conn) reserve() int {
	size := min(c.widestWindow, c.peerWindow)
	if c.isServer() || size < minSharedWindow {
		return 0
	}
	return min(size/8+len(c.streams)*maxLoan, size/16*7)
}

// Window returns how many bytes [Conn.Send] would take for s.
func (c *Conn) Window(s *Stream) int {
	shared := c.sendWindow
	if reserve := c.reserve(); reserve > 0 && len(c.streams) > 0 {
		loan := min(max(shared/(2*len(c.streams)), minLoan), maxLoan)
		unread := c.peerWindow - s.sendWindow
		shared = min(shared, max(shared-reserve, loan-unread))
	}
	return max(min(s.sendWindow, shared), 0)
}

// Choked reports whether the connection's window has only its reserve left.
func (c *Conn) Choked() bool { return c.sendWindow <= c.reserve() }

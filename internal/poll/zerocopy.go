package poll

import (
	"golang.org/x/sys/unix"
)

// maxZeroCopy bounds one send, all of which counts as locked memory.
const maxZeroCopy = 2 << 20

// WriteZeroCopy is like Write, but has the kernel send from p itself if it can.
// The count then comes only when the peer has acknowledged those bytes, which
// stop does not hurry: see Lent.
func (fd *FD) WriteZeroCopy(p []byte, stop bool) (int, error) {
	if fd.Kind != TCP || !fd.table.Driver.Runs(SendZeroCopy) {
		return fd.Write(p, nil, stop)
	}
	tried := fd.send != nil && fd.send.Code == SendZeroCopy
	n, err := fd.write(SendZeroCopy, p[:min(len(p), maxZeroCopy)], nil, stop)
	if tried && (err == unix.ENOMEM || err == unix.ENOBUFS || err == unix.EOPNOTSUPP) {
		return fd.Write(p, nil, stop)
	}
	return n, err
}

// Lent reports whether the socket's send queue refers to the caller's memory.
func (fd *FD) Lent() bool { return fd.send != nil && fd.send.Lent && fd.send.N > 0 }

// Disconnect resets the connection and empties its queues, which is the only
// way to get back memory that is Lent from a peer that does not take it. It may
// follow Close, since the send keeps the descriptor.
func (fd *FD) Disconnect() {
	fd.table.CountCall()
	fd.table.World.Disconnect(fd.Sys())
	if fd.end == 0 {
		fd.noteBreak(unix.ECONNRESET)
	}
}

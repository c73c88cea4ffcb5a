package web

import (
	"io"
	"net/http"
	"time"

	"github.com/percore/percore/net"
	"github.com/percore/percore/web/internal/h1"
)

const (
	// maxWatched is how far a waiting handler's connection is read ahead, to find its end.
	maxWatched = 8 << 10
	// halfCloseGrace is how long a client that cannot be probed is waited for.
	halfCloseGrace = 500 * time.Millisecond
)

// A clientWatch notices that an HTTP/1.1 client has left while its handler waits.
//
// A client that has gone and one that has only ended its own stream both send a
// FIN. But the first answers further bytes with a reset, so the watch sends some
// that are sure to come anyway: the start of the status line, or a leading zero
// of the next chunk's size. Where there are none, the response must soon go on.
type clientWatch struct {
	broken   net.BrokenFuture
	pending  bool // broken has been polled and is not ready
	ended    bool // the FIN has been seen
	probed   bool // and bytes have followed it
	written  int64
	deadline instant
}

// check returns why the client counts as gone, or nil.
func (w *clientWatch) check(s *h1Server) error {
	for !s.inLent && s.inErr == nil {
		held := len(s.conn.Buffered())
		if held >= maxWatched {
			break
		}
		if s.more(held) == errWait {
			return nil // and a reset will end that wait
		}
	}
	if s.inErr != nil && s.inErr != io.EOF {
		return s.inErr
	}
	if s.inErr == io.EOF && !w.probed && !w.probe(s) {
		return errHalfClosed
	}
	if !w.pending {
		w.broken = *s.conn.Broken()
	}
	p := w.broken.Poll(&s.cx)
	w.pending = !p.Ready
	return p.Err
}

// probe sees to it that bytes follow the client's FIN, or reports that none came in time.
func (w *clientWatch) probe(s *h1Server) (ok bool) {
	x := s.x
	if !w.ended {
		w.ended, w.written = true, x.written
	}
	w.probed = true
	switch {
	case x.stage >= complete, x.written > w.written && !x.resp.bodiless, s.queued != nil:
	case x.stage < sending && !mayWriteItsOwnHead(x):
		if !s.prefixOut {
			s.output().bytes, s.prefixOut = append(s.output().bytes, h1.StatusPrefix...), true
		}
	case s.chunked:
		s.output().bytes = append(s.output().bytes, '0')
	case s.sending != nil || s.outLent && !s.starved: // its timeout is the judge, and its bytes the probe
		w.probed = false
	default:
		w.probed = false
		return !s.alarm.overdue(&w.deadline, halfCloseGrace)
	}
	return true
}

// mayWriteItsOwnHead reports whether x's handler is likely to hijack the connection
// before a head is sent. A ReverseProxy never does.
func mayWriteItsOwnHead(x *exchange) bool {
	return x.upstream == nil && (x.req.upgrade || x.req.method == http.MethodConnect)
}

// stop readies w for the next request.
func (w *clientWatch) stop(on *wire) {
	if w.pending {
		w.broken.Cancel()
		w.broken.Poll(&on.cx) // which is ready at once
	}
	if w.pending || w.ended {
		*w = clientWatch{}
	}
}

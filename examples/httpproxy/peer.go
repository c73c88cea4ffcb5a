package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"sync"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

const (
	maxHead  = 16 << 10    // a start line with its header, or a trailer
	patience = time.Minute // for a whole head, or for any part of a body
)

var errLongHead = fmt.Errorf("the header is longer than %d bytes", maxHead)

// A peer is a buffered connection to a client or to the upstream. It passes from
// task to task, and a Std view serves only one, so each takes a view of its own.
type peer struct {
	conn *net.Conn
	view struct{ io.Reader } // what r reads from
	r    *bufio.Reader
	w    *bufio.Writer
}

func newPeer(conn *net.Conn) *peer {
	p := &peer{conn: conn, w: bufio.NewWriter(nil)}
	p.r = bufio.NewReaderSize(&p.view, maxHead)
	return p
}

// allow sets p's deadlines. That fails only once p is closed, as its I/O then does.
func (p *peer) allow(d time.Duration) { _ = p.conn.SetDeadline(time.Now().Add(d)) }

// peekHead waits until p.r holds a whole head. The parsers set no limit of their own.
func (p *peer) peekHead(t *core.Task) ([]byte, error) {
	p.view.Reader = p.conn.Std(t)
	p.allow(patience)
	for {
		held, _ := p.r.Peek(p.r.Buffered())
		head := bytes.TrimLeft(held, "\r\n") // some clients end a body with an empty line
		_, _ = p.r.Discard(len(held) - len(head))
		if bytes.Contains(head, []byte("\n\r\n")) || bytes.Contains(head, []byte("\n\n")) {
			return head, nil
		} else if len(head) == maxHead {
			return nil, errLongHead
		} else if _, err := p.r.Peek(len(head) + 1); err != nil {
			return nil, err
		}
	}
}

// A message is a request or a response, ready for the next hop.
type message struct {
	start   string
	header  http.Header
	from    *peer // under body
	body    io.Reader
	chunked bool
	trailer *http.Header // filled when body ends
}

// A bodyError is a failure to read a body, rather than to pass it on.
type bodyError struct{ error }

// send writes m to p, each part as soon as it has arrived.
func (p *peer) send(t *core.Task, m message) error {
	p.w.Reset(p.conn.Std(t)) // it keeps its first error for Flush
	p.allow(patience)
	body := io.Writer(p.w)
	if m.chunked {
		m.header.Set("Transfer-Encoding", "chunked")
		for name := range *m.trailer {
			m.header.Add("Trailer", name)
		}
		body = httputil.NewChunkedWriter(p.w)
	}
	p.writeFields(m.start, m.header)
	if m.body != http.NoBody {
		if err := p.copyBody(t, body, m); err != nil {
			return err
		}
	}
	if m.chunked {
		dropHopByHop(*m.trailer)
		m.trailer.Del("Content-Length")
		p.writeFields("0", *m.trailer)
	}
	return p.w.Flush()
}

func (p *peer) writeFields(firstLine string, fields http.Header) {
	_, _ = p.w.WriteString(firstLine + "\r\n")
	_ = fields.Write(p.w)
	_, _ = p.w.WriteString("\r\n")
}

func (p *peer) copyBody(t *core.Task, to io.Writer, m message) error {
	m.from.view.Reader = m.from.conn.Std(t)
	buf := buffers.Get().(*[16 << 10]byte)
	defer buffers.Put(buf)
	if m.from.r.Buffered() == 0 { // otherwise the head shares a write with the body
		if err := p.w.Flush(); err != nil {
			return err
		}
	}
	for {
		m.from.allow(patience)
		n, readErr := m.body.Read(buf[:])
		p.allow(patience)
		if _, err := to.Write(buf[:n]); err != nil || readErr == io.EOF {
			return err
		} else if readErr != nil {
			return bodyError{readErr}
		} else if err := p.w.Flush(); err != nil {
			return err
		}
	}
}

var buffers = sync.Pool{New: func() any { return new([16 << 10]byte) }}

// hangUp ends the stream and drops what the peer still sends, for a second.
// Closing with bytes unread would reset it before it had read the response.
func (p *peer) hangUp(t *core.Task) error {
	p.allow(time.Second)
	_, err := p.conn.CloseWrite().Await(t)
	if err == nil {
		_, err = io.Copy(io.Discard, p.conn.Std(t))
	}
	return err
}

package web

import (
	"fmt"
	"io"
	"net/http"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web/internal/field"
	"github.com/percore/percore/web/internal/h1"
)

// An h1Client is the clientStream of one request on an HTTP/1.1 connection.
type h1Client struct {
	wire
	upstream *Upstream
	pool     *net.Pool // that lent the connection
	method   string
	scanner  h1.Scanner
	// lapses is nil unless the server has said how long it keeps the connection,
	// which is then of use until reuseBy.
	lapses  *lapseTable
	reuseBy instant

	sent     bool // the request has its end
	heard    bool // some of an answer has come
	reusable bool // the final head has come, and lets the connection live
	hijacked bool
}

// open queues the head of req on conn.
func (s *h1Client) open(cx *future.Context, up *Upstream, conn *net.Conn, req *message) {
	*s = h1Client{upstream: up, method: req.method}
	s.wire.open(cx, conn, up.client.bodyTimeout())
	out := s.output()
	out.bytes = h1.AppendRequestLine(out.bytes, req.method, req.target)
	if req.header.First(field.Host) == nil {
		out.bytes = h1.AppendField(out.bytes, "Host", up.host)
	}
	out.bytes = h1.AppendFields(out.bytes, &req.header, req.length)
	if req.upgrade {
		out.bytes = appendUpgrade(out.bytes, &req.header)
	}
	s.endHead(!req.bodiless && req.length == unknownLength)
}

func (s *h1Client) end(trailer *field.List) {
	s.wire.end(trailer)
	s.sent = true
}

func (s *h1Client) response(cx *future.Context, resp *message) error {
	s.unhurried = s.sent
	for {
		held := s.conn.Buffered()
		if len(held) > 0 {
			s.heard = true
			size, err := s.scanner.Scan(held, s.upstream.client.maxHeadBytes())
			if size > 0 {
				err = s.takeHead(cx, held[:size], resp)
			}
			if err != nil {
				return fmt.Errorf("malformed response: %v", err) //nolint:errorlint // its status would answer a request
			}
			if size > 0 {
				return nil
			}
		}
		s.reader = cx.Waker()
		switch err := s.more(len(held)); {
		case err == nil:
		case err == errWait:
			return err
		case err == io.EOF && s.heard:
			return io.ErrUnexpectedEOF
		case s.heard:
			return err
		case err == io.EOF:
			return errUnanswered
		default:
			return fmt.Errorf("%w: %w", errUnanswered, err)
		}
	}
}

func (s *h1Client) takeHead(cx *future.Context, p []byte, resp *message) error {
	var head h1.Head
	if err := head.ParseResponse(p, s.method, &resp.header); err != nil {
		return err
	}
	s.conn.Discard(len(p))
	s.unhurried = false
	resp.status, resp.reason, resp.upgrade = head.Status, head.Reason, head.Upgrade
	resp.body, resp.bodiless = s, head.Length == 0
	if head.Old {
		resp.version = http10
	}
	if head.Status >= 200 && head.Status != http.StatusNoContent {
		resp.length = head.Stated
	}
	s.expect(resp, head.Length)
	s.reusable = head.Status >= 200 && !head.Close
	if s.reusable {
		s.heedKeepAlive(cx, &resp.header)
	}
	return nil
}

// heedKeepAlive counts from the head, since the server may have sent the whole
// body, and begun to wait, long before that is read.
func (s *h1Client) heedKeepAlive(cx *future.Context, header *field.List) {
	limit, announced := keepAlive(header)
	if !announced {
		return
	}
	s.lapses, s.reuseBy = lapseTables.Get(core.Of(cx)), s.alarm.now()+int64(limit)
	if !s.upstream.announces.Load() { // a store for each response would be a write that cores share
		s.upstream.announces.Store(true)
	}
}

func (s *h1Client) hijack(cx *future.Context) (*net.Conn, error) {
	if err := s.flush(cx); err != nil {
		return nil, err
	}
	s.hijacked = true
	return s.release(), nil
}

func (s *h1Client) close() {
	whole := s.sent && s.flushed() && s.outErr == nil
	switch {
	case s.hijacked:
	case whole && s.reusable && s.body.Ended() && s.inErr == nil:
		s.putBack()
	default:
		s.wire.close(whole)
	}
}

func (s *h1Client) putBack() {
	if s.lapses != nil {
		if s.reuseBy <= s.alarm.now() {
			s.wire.close(true)
			return
		}
		s.lapses.watch(s.alarm.home, s.conn, s.reuseBy)
	}
	s.pool.Put(s.release())
}

package web

import (
	"bytes"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/reactor/wheel"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web/internal/field"
)

const (
	// keepAliveMargin allows for a response's way here and the next request's way there.
	keepAliveMargin = time.Second
	// maxKeepAlive bounds how long a lapse can outlive a connection that the peer has closed.
	maxKeepAlive = time.Hour
)

// keepAlive returns for how long after a response with these fields its connection
// may take a request, if the server says how long it waits for one.
func keepAlive(l *field.List) (limit time.Duration, announced bool) {
	limit = maxKeepAlive
	for i := range l.Fields {
		f := &l.Fields[i]
		if f.Kind != field.OtherHop || !field.EqualFold(f.Name, "keep-alive") {
			continue
		}
		for item := range field.Items(f.Value) {
			item, _, _ = bytes.Cut(item, []byte{';'})
			name, value, _ := bytes.Cut(item, []byte{'='})
			seconds, ok := field.ParseLength(bytes.Trim(value, "\" \t"))
			if ok && field.EqualFold(field.Trim(name), "timeout") {
				announced = true
				limit = min(limit, time.Duration(min(seconds, int64(maxKeepAlive/time.Second)))*time.Second)
			}
		}
	}
	return limit - min(keepAliveMargin, limit/2), announced
}

// A lapse closes a pooled connection shortly before its server would, since a
// request that crosses the server's close cannot always be sent again.
type lapse struct {
	conn  *net.Conn // nil while the lapse is free
	due   instant
	timer wheel.Timer
}

// A lapseTable holds the lapses of one core's idle connections. A connection that
// has closed, or moved to another core, leaves a dead handle until its lapse is due.
type lapseTable struct {
	byConn map[*net.Conn]*lapse
	free   freeList[lapse]
}

var lapseTables = core.Local[lapseTable]{New: func(*core.Core) lapseTable {
	return lapseTable{byConn: map[*net.Conn]*lapse{}}
}}

// watch has conn, which is about to be idle, closed when it is due.
func (t *lapseTable) watch(home *reactor.Reactor, conn *net.Conn, due instant) {
	l := t.free.get()
	if l == nil {
		l = t.newLapse(home)
	}
	l.conn, l.due = conn, due
	t.byConn[conn] = l
	home.Timers.Set(&l.timer, due)
}

func (t *lapseTable) newLapse(home *reactor.Reactor) *lapse {
	l := new(lapse)
	l.timer.Waker = &reactor.Chore{Home: home, Work: func() {
		if l.conn != nil && l.due <= home.Recent() { // it may have been reused since its timer rang
			t.claim(home, l.conn)
		}
	}}
	return l
}

// claim ends any watch over conn, and reports whether it may take a request. If
// not, it has been closed.
func (t *lapseTable) claim(home *reactor.Reactor, conn *net.Conn) bool {
	l := t.byConn[conn]
	if l == nil {
		return true
	}
	delete(t.byConn, conn)
	home.Timers.Stop(&l.timer)
	l.conn = nil
	t.free.put(l)
	if l.due > home.Recent() {
		return true
	}
	_ = conn.Close() // it may be closed already
	return false
}

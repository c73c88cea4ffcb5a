package load

import (
	"cmp"

	"github.com/percore/percore/bench/internal/payload"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor/wheel"
	"github.com/percore/percore/net"
)

// A pipeline is a client of an echo, with up to Depth requests in flight. It is
// a hand-written future because it reads while it writes, and because the load
// side has to be cheap.
type pipeline struct {
	schedule
	conn *net.Conn
	size int64
	dues []int64 // of the requests in flight, by number modulo Depth

	issued, done   int64 // requests
	sent, received int64 // bytes
	lastReply      int64
	exhausted      bool // no more requests will fall due

	write              net.WriteFuture
	read               net.ReceiveFuture
	writing, cancelled bool
	failure            error
	timer              wheel.Timer
}

func newPipeline(plan schedule, conn *net.Conn) *pipeline {
	return &pipeline{
		schedule: plan, conn: conn, size: int64(plan.round.MessageSize),
		dues: make([]int64, plan.round.Depth), read: *conn.Receive(),
	}
}

func (p *pipeline) Cancel() { p.cancelled = true }

func (p *pipeline) Poll(cx *future.Context) future.Poll[struct{}] {
	if !p.cancelled && p.failure == nil {
		p.receive(cx)
		p.issue(cx)
		p.send(cx)
		if p.failure == nil && (!p.exhausted || p.done < p.issued) {
			return future.Pending[struct{}]()
		}
	}
	if p.writing {
		p.write.Cancel()
		if !p.write.Poll(cx).Ready {
			return future.Pending[struct{}]()
		}
	}
	p.read.Cancel()
	p.read.Poll(cx) // a cancelled read is ready at once
	p.home.Timers.Stop(&p.timer)
	if p.failure != nil {
		p.failed(p.failure)
	} else if p.cancelled {
		p.abandon(p.done, p.lastReply)
	}
	return future.Done(struct{}{}, nil)
}

func (p *pipeline) receive(cx *future.Context) {
	for p.failure == nil {
		got := p.read.Poll(cx)
		if !got.Ready {
			return
		}
		p.read, p.failure = *p.conn.Receive(), got.Err
		data := got.Value.Bytes()
		intact := payload.Matches(origin(p.index)+p.received, data)
		got.Value.Release()
		p.received += int64(len(data))
		if !intact || p.received > p.issued*p.size {
			p.failure = errCorrupt
			return
		}
		for p.lastReply = p.home.Now(); p.received >= (p.done+1)*p.size; p.done++ {
			p.answered(p.dues[p.done%int64(len(p.dues))], p.lastReply)
		}
	}
}

// issue admits the requests that are due, as far as the depth allows.
func (p *pipeline) issue(cx *future.Context) {
	for ; p.issued-p.done < int64(len(p.dues)); p.issued++ {
		due := p.due(p.issued, p.home.Recent())
		p.exhausted = due >= p.end
		if p.exhausted {
			return
		}
		if p.round.OpenLoop() && !p.home.Expired(&p.timer, due) {
			p.timer.Waker = cx.Waker()
			return
		}
		p.dues[p.issued%int64(len(p.dues))] = due
	}
}

func (p *pipeline) send(cx *future.Context) {
	for p.failure == nil {
		if !p.writing {
			owed := p.issued*p.size - p.sent
			if owed == 0 {
				return
			}
			p.write = *p.conn.Write(payload.At(origin(p.index)+p.sent, int(min(owed, payload.MaxSpan))))
		}
		wrote := p.write.Poll(cx)
		p.writing = !wrote.Ready
		if p.writing {
			return
		}
		p.sent += int64(wrote.Value)
		p.failure = cmp.Or(p.failure, wrote.Err)
	}
}

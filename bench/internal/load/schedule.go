package load

import (
	"context"
	"errors"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

// A schedule says when one connection's requests are due. In an open loop the
// connections take turns, evenly spaced; in a closed one all is due at once.
type schedule struct {
	*shard
	index int
}

// due returns the time of request number n, given the time now.
func (p schedule) due(n, now int64) int64 {
	if !p.round.OpenLoop() {
		return now
	}
	turn := n*int64(p.round.Connections) + int64(p.index)
	return p.start + int64(float64(turn)*float64(time.Second)/float64(p.round.Rate))
}

// abandon accounts for the requests from number n on, when patience has run
// out. Each has waited at least until now. A server that is merely behind an
// open loop's rate has made no error, unless it has also gone silent.
func (p schedule) abandon(n, lastReply int64) {
	now := p.home.Now()
	if lastReply < p.end || !p.round.OpenLoop() {
		p.failed(errSilent)
	}
	for ; p.round.OpenLoop() && p.due(n, now) < p.end; n++ {
		p.answered(p.due(n, now), now)
	}
}

// errFatal marks a failure after which a connection is of no more use.
var errFatal = errors.New("giving up the connection")

// repeat returns a client that makes one call at a time, as they fall due.
func (p schedule) repeat(call func(t *core.Task, n int64) error) future.Future[struct{}] {
	return core.Async(func(t *core.Task) (struct{}, error) {
		p.loop(t, call)
		return struct{}{}, nil
	})
}

func (p schedule) loop(t *core.Task, call func(t *core.Task, n int64) error) {
	for n, now := int64(0), p.home.Now(); ; n++ {
		due := p.due(n, now)
		if due >= p.end {
			return
		}
		if due > now {
			_, _ = core.Sleep(time.Duration(due - p.home.Now())).Await(t) // the call will see an abort
		}
		switch err := call(t, n); {
		case err == nil:
			now = p.home.Now()
			p.answered(due, now)
		case errors.Is(err, context.Canceled):
			p.abandon(n, now)
			return
		default:
			p.failed(err)
			if errors.Is(err, errFatal) {
				return
			}
			now = p.home.Now()
		}
	}
}

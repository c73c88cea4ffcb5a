package proxy

import (
	"errors"
	"slices"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

const (
	// headStart is how long one address of a name is tried alone, as in RFC 8305.
	headStart = 250 * time.Millisecond
	// outrunRest is how long an address that has lost a race is passed over.
	outrunRest = 10 * time.Second
)

// A race connects to the addresses of one name, each a little after the last, and
// takes the first that answers.
type race struct {
	search  search
	dial    func(*server) future.Awaitable[*net.Conn]
	runners []runner
	gun     future.Future[struct{}] // starts the next; nil if none is left
	result  runner                  // the winner, or else the last to fail
	over    bool                    // the runners have been cancelled
}

type runner struct {
	*server
	dial    future.Future[*net.Conn]
	outcome future.Poll[*net.Conn]
	place   int // in the order of starting
}

// race dials first, which s has just given, and its siblings if it is slow. The
// server that it returns is still acquired, and its outcome is the caller's to
// observe. It deals with the rest. Aborting t ends every dial.
func (s *search) race(t *core.Task, first *server, dial func(*server) future.Awaitable[*net.Conn]) (*server, *net.Conn, error) {
	r := &race{search: *s, dial: dial}
	r.start(first)
	conn, err := future.AwaitFunc(t, r.poll, r.stop)
	*s = r.search
	return r.result.server, conn, err
}

var errOutrun = errors.New("another address of its name did better")

// dialUnlessOutrun connects to s and to no other, for a caller that keeps
// connections by server. It gives up with errOutrun once a sibling has settled the
// race, and the next search will pass s over.
func (p *pool) dialUnlessOutrun(t *core.Task, s *server) (*net.Conn, error) {
	dial := func(s *server) future.Awaitable[*net.Conn] {
		return core.Timeout(p.ConnectTimeout, net.Dial(s.network, s.address))
	}
	search := p.search(t.Core().Index())
	search.last = -1
	if s.resolved().IsValid() {
		search.last = slices.IndexFunc(search.roster.members, func(m member) bool { return m.server == s && m.siblings })
	}
	if search.last < 0 {
		conn, err := dial(s).Await(t)
		return conn, clarify(s.upstream.world, s.ip, err)
	}
	s.acquire(search.core) // for the race, beside the caller's
	last, conn, err := search.race(t, s, dial)
	last.release(search.core)
	err = clarify(last.upstream.world, last.ip, err)
	if last == s || stopping(err) {
		return conn, err
	}
	last.observe(p.HealthCheck, err)
	if err == nil {
		_ = conn.Close() // nothing was sent on it
	}
	return nil, errOutrun
}

func (r *race) start(s *server) {
	r.runners = append(r.runners, runner{server: s, dial: r.dial(s), place: r.search.choices})
	r.gun = core.Sleep(headStart)
}

func (r *race) stop() {
	r.over = true
	for _, each := range r.runners {
		if !each.outcome.Ready {
			each.dial.Cancel()
		}
	}
}

func (r *race) poll(cx *future.Context) future.Poll[*net.Conn] {
	for {
		wasOver := r.over
		r.pollRunners(cx)
		if r.gun != nil && (r.over || len(r.runners) == 0) {
			r.gun.Cancel()
		}
		fired := r.gun != nil && r.gun.Poll(cx).Ready
		if fired {
			r.gun = nil
		}
		switch {
		case len(r.runners) == 0 && r.gun == nil:
			return r.result.outcome
		case r.over != wasOver: // the cancelled must be polled
		case !fired || r.over:
			return future.Pending[*net.Conn]()
		default:
			if next := r.search.sibling(); next != nil {
				next.upstream.attempts.of(r.search.core).Add(1)
				r.start(next)
			}
		}
	}
}

func (r *race) pollRunners(cx *future.Context) {
	for i := range r.runners {
		each := &r.runners[i]
		each.outcome = each.dial.Poll(cx)
		if each.outcome.Ready {
			r.finish(*each)
		}
	}
	r.runners = slices.DeleteFunc(r.runners, func(each runner) bool { return each.outcome.Ready })
}

func (r *race) finish(next runner) {
	loser := next
	won := r.result.server != nil && r.result.outcome.Err == nil
	if !won {
		loser, r.result = r.result, next
	}
	if next.outcome.Err == nil && !r.over {
		r.stop()
	}
	if loser.server == nil {
		return
	}
	if loser.outcome.Err == nil {
		_ = loser.outcome.Value.Close() // nothing was sent on it
	} else if won && loser.place < r.result.place {
		loser.outrun.begin(&loser.upstream.clock, outrunRest)
	}
	loser.observe(r.search.pool.HealthCheck, clarify(loser.upstream.world, loser.ip, loser.outcome.Err))
	loser.release(r.search.core)
}

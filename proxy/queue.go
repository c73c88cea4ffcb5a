package proxy

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
)

// lookAgain is how soon the first in line notices room that no release has made:
// an upstream that is back, a new address or a higher limit.
const lookAgain = 50 * time.Millisecond

var (
	errNoServer     = errors.New("every upstream is draining, or has a name that is not resolved")
	errQueueFull    = errors.New("every upstream is at its max_connections, and max_queue clients are waiting")
	errQueueTimeout = errors.New("every upstream stayed at its max_connections until queue_timeout")
)

// A waitingLine holds a pool's clients, in order, while its servers are at their limits.
type waitingLine struct {
	waiting        atomic.Int64
	full, timedOut atomic.Int64 // clients refused
	first          coop.Mutex   // held by the first in line
	freed          coop.Notify
}

// noQueue is a line in which nobody ever waits.
var noQueue = new(waitingLine)

// joinQueue gives p the line that its upstreams had before a reload, or a new one.
func (p *pool) joinQueue() {
	if i := slices.IndexFunc(p.upstreams, func(u *upstream) bool { return u.queue != noQueue }); i >= 0 {
		p.queue = p.upstreams[i].queue
	} else {
		p.queue = new(waitingLine)
	}
	for _, u := range p.upstreams {
		if u.queue == noQueue {
			u.queue = p.queue
		}
	}
}

// advance tells the first in line that a server has room.
func (q *waitingLine) advance() {
	if q.waiting.Load() > 0 {
		q.freed.NotifyOne()
	}
}

// take acquires the next server to try, and waits in line if it must. When none is
// left to try, the error is errNoServer. If t is aborted, it acquires none.
func (s *search) take(t *core.Task, client *Client) (*server, error) {
	// A client whose first choice has failed has had its wait.
	if !s.roster.limited || s.choices > 0 || s.pool.queue.waiting.Load() == 0 {
		if server := s.next(client); server != nil {
			return server, nil
		}
		if !s.crowded {
			return nil, errNoServer
		}
	}
	waiter := *s // only this copy goes to the heap
	server, err := waiter.queue(t, client)
	*s = waiter
	return server, err
}

func (s *search) queue(t *core.Task, client *Client) (*server, error) {
	q := s.pool.queue
	defer q.waiting.Add(-1)
	if q.waiting.Add(1) > int64(s.pool.MaxQueue) {
		q.full.Add(1)
		return nil, errQueueFull
	}
	server, err := core.Timeout(s.pool.QueueTimeout, core.Async(func(t *core.Task) (*server, error) {
		return s.waitForRoom(t, q, client)
	})).Await(t)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		q.timedOut.Add(1)
		return nil, fmt.Errorf("%w (%v)", errQueueTimeout, s.pool.QueueTimeout)
	}
	return server, err
}

func (s *search) waitForRoom(t *core.Task, q *waitingLine, client *Client) (*server, error) {
	if _, err := q.first.Lock().Await(t); err != nil {
		return nil, err
	}
	defer q.first.Unlock()
	for {
		s.catchUp()
		if server := s.next(client); server != nil {
			return server, nil
		}
		if !s.crowded {
			return nil, errNoServer
		}
		_, err := core.Timeout(lookAgain, q.freed.Wait()).Await(t)
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, err
		}
	}
}

// catchUp starts s again if a reload or a look-up has changed its pool, so that a
// client who has waited is not sent to a server that has been drained meanwhile.
func (s *search) catchUp() {
	for _, u := range s.pool.upstreams {
		if now := u.pool.Load(); now != nil {
			if r := now.roster.Load(); r != s.roster {
				*s = search{pool: now, roster: r, core: s.core, later: s.later, key: s.key}
			}
			return
		}
	}
}

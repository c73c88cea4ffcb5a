package reactor

import (
	"sync"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
)

// A Lane is a kind of blocking work. Each has workers of its own, so that jobs
// which hang hold up no other kind.
type Lane uint8

// The lanes.
const (
	FileWork Lane = iota
	LookUps
	UserJobs
	lanes
)

// minLookUps keeps a few silent name servers from holding up every other name.
const minLookUps = 64

// Workers run blocking jobs for all cores of a runtime. Each job runs on a
// goroutine of its own: the Go scheduler already keeps the threads.
type Workers [lanes]crew

// A crew runs the jobs of one lane, in order and a limited number at a time.
type crew struct {
	mu              sync.Mutex
	limit           int
	running, queued int
	head, tail      *job
}

// NewWorkers returns workers that run at most limit jobs of a lane at once.
func NewWorkers(limit int) *Workers {
	return &Workers{FileWork: {limit: limit}, LookUps: {limit: max(limit, minLookUps)}, UserJobs: {limit: limit}}
}

// Usage counts the jobs that are running and waiting. Any goroutine may call it.
func (w *Workers) Usage() (running, queued int) {
	for lane := range w {
		c := &w[lane]
		c.mu.Lock()
		running += c.running
		queued += c.queued
		c.mu.Unlock()
	}
	return running, queued
}

// A job may be offloaded again once its done has been woken.
type job struct {
	lane     Lane
	work     interface{ Perform() }
	done     future.Waker // woken on the core
	panicked *coro.Panic

	home       *Reactor
	start      func() // run, bound once so that a reused job allocates nothing
	reply      message
	prev, next *job
	waiting    bool
}

func (r *Reactor) offload(j *job) {
	r.outstanding++
	if j.home = r; j.start == nil {
		j.start, j.reply.to = j.run, j
	}
	p := &r.workers[j.lane]
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running < p.limit {
		p.running++
		go j.start()
		return
	}
	if j.prev, j.waiting = p.tail, true; p.tail == nil {
		p.head = j
	} else {
		p.tail.next = j
	}
	p.tail = j
	p.queued++
}

// withdraw takes j back if it has not started, and reports whether it did.
func (r *Reactor) withdraw(j *job) bool {
	p := &r.workers[j.lane]
	p.mu.Lock()
	defer p.mu.Unlock()
	if !j.waiting {
		return false
	}
	p.unlink(j)
	r.outstanding--
	return true
}

func (p *crew) unlink(j *job) {
	if j.prev == nil {
		p.head = j.next
	} else {
		j.prev.next = j.next
	}
	if j.next == nil {
		p.tail = j.prev
	} else {
		j.next.prev = j.prev
	}
	j.prev, j.next, j.waiting = nil, nil, false
	p.queued--
}

func (j *job) run() {
	returned := false
	defer func() {
		if v := recover(); !returned {
			j.panicked = coro.Capture(v)
		}
		j.home.workers[j.lane].startNext()
		j.home.send(&j.reply)
	}()
	j.work.Perform()
	returned = true
}

func (p *crew) startNext() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if j := p.head; j != nil {
		p.unlink(j)
		go j.start()
	} else {
		p.running--
	}
}

// Wake delivers the reply.
func (j *job) Wake() {
	j.home.outstanding--
	j.done.Wake()
}

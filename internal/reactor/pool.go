package reactor

import (
	"sync"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
)

// A BlockingPool runs jobs for all cores of a runtime, in order and a limited
// number at a time. Each runs on a goroutine of its own: the Go scheduler
// already keeps the threads.
type BlockingPool struct {
	mu              sync.Mutex
	limit           int
	running, queued int
	head, tail      *job
}

// NewBlockingPool returns a pool that runs at most limit jobs at once.
func NewBlockingPool(limit int) *BlockingPool { return &BlockingPool{limit: limit} }

// Usage counts the jobs that are running and waiting. Any goroutine may call it.
func (p *BlockingPool) Usage() (running, queued int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.running, p.queued
}

// A job may be offloaded again once its done has been woken.
type job struct {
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
	p := r.pool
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
	r.pool.mu.Lock()
	defer r.pool.mu.Unlock()
	if !j.waiting {
		return false
	}
	r.pool.unlink(j)
	r.outstanding--
	return true
}

func (p *BlockingPool) unlink(j *job) {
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
		j.home.pool.startNext()
		j.home.send(&j.reply)
	}()
	j.work.Perform()
	returned = true
}

func (p *BlockingPool) startNext() {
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

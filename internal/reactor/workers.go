package reactor

import (
	"math"
	"sync"

	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/list"
	"github.com/percore/percore/internal/world"
)

// A Lane is a kind of blocking work. Each has workers of its own, so that jobs
// which hang hold up no other kind.
type Lane uint8

// The lanes.
const (
	FileWork Lane = iota
	LookUps
	UserJobs
	// Waits are jobs that sleep, and so hold no thread, until another process acts.
	// They have no limit.
	Waits
	// Arithmetic keeps a CPU busy. It gets only the Ps that the cores leave, or a
	// core that comes back from the kernel would have to wait for one.
	Arithmetic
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
	patience        int // how many queued jobs mean that the crew is behind
	waiting         list.Queue[*job]
}

// NewWorkers returns workers that run at most limit jobs of a lane at once.
func NewWorkers(limit int) *Workers {
	return &Workers{
		FileWork:   {limit: limit},
		LookUps:    {limit: max(limit, minLookUps)},
		UserJobs:   {limit: limit},
		Waits:      {limit: math.MaxInt},
		Arithmetic: {limit: 1, patience: shortBacklog},
	}
}

// These are the jobs that may wait for each arithmetic worker before the cores
// help out: few if the cores have more CPUs than the workers, and else many.
const (
	shortBacklog = 16
	longBacklog  = 256
)

// ShareProcs says how many Ps are spare beside those of the cores.
func (w *Workers) ShareProcs(spare, cores int) {
	c := &w[Arithmetic]
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limit = max(spare, 1)
	c.patience = c.limit * longBacklog
	if c.limit < cores {
		c.patience = c.limit * shortBacklog
	}
}

// ArithmeticIsBehind reports whether new work had better be done on the core.
func (r *Reactor) ArithmeticIsBehind() bool {
	c := &r.workers[Arithmetic]
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.queued >= c.patience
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

// A job is one piece of blocking work. It may be offloaded again once its owner
// has been told that it is done.
type job struct {
	lane     Lane
	owner    jobOwner
	panicked *coro.Panic

	home    *Reactor
	start   func() // run, bound once so that a reused job allocates nothing
	reply   message
	waiting list.Node[*job]
}

type jobOwner interface {
	perform() // on a worker
	done()    // then on the core
}

func (r *Reactor) offload(j *job) {
	r.outstanding++
	j.home = r
	if j.start == nil {
		j.start, j.reply.Value, j.waiting.Value = j.run, j.finish, j
	}
	c := &r.workers[j.lane]
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running < c.limit {
		c.running++
		r.World.Go(j.start)
		return
	}
	c.waiting.Push(&j.waiting)
	c.queued++
}

// withdraw takes j back if it has not started, and reports whether it did.
func (r *Reactor) withdraw(j *job) bool {
	c := &r.workers[j.lane]
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.waiting.Remove(&j.waiting) {
		return false
	}
	c.queued--
	r.outstanding--
	return true
}

func (j *job) run() {
	returned := false
	defer func() {
		if v := recover(); !returned {
			j.panicked = coro.Capture(v)
		}
		j.home.workers[j.lane].startNext(j.home.World)
		j.home.send(&j.reply)
	}()
	j.owner.perform()
	returned = true
}

func (c *crew) startNext(threads world.Threads) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting.Empty() {
		c.running--
		return
	}
	c.queued--
	threads.Go(c.waiting.Pop().start)
}

func (j *job) finish() {
	j.home.outstanding--
	j.owner.done()
}

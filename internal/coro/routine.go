package coro

import (
	"context"
	"iter"
)

// A Body is the code that a Routine runs.
type Body interface{ Run() }

// A Routine is a coroutine that runs one Body after another.
type Routine struct {
	// Context is the *future.Context of the poll in progress.
	Context any

	cancelled bool
	lifetime  *lifetime // nil unless the body has asked for it

	home  *Thread
	body  Body   // nil while idle
	runs  uint64 // bodies that have returned
	g     uintptr
	index int
	next  func() (struct{}, bool)
	stop  func()
	yield func(struct{}) bool

	suspendedAt uintptr // for Prefetch
}

// A lifetime is a context that ends when a body is cancelled or ends.
type lifetime struct {
	ctx context.Context
	end context.CancelFunc
}

// stopped is the panic that unwinds a body whose thread is closing.
type stopped struct{}

// Start returns a routine that will run body at its first Resume.
func (t *Thread) Start(body Body) *Routine {
	if len(t.idle) > 0 {
		r := t.takeIdle()
		r.body = body
		return r
	}
	r := &Routine{home: t, body: body, index: len(t.live)}
	r.next, r.stop = iter.Pull(r.serve)
	if t.locked {
		t.live = append(t.live, r)
	}
	return r
}

func (r *Routine) serve(yield func(struct{}) bool) {
	r.g, r.yield = self(), yield
	r.home.running.Store(r.g)
	returned := false
	defer func() {
		r.g = 0 // the Go runtime gives the descriptor to another goroutine
		r.home.running.Store(0)
		r.home.forget(r)
		r.endLifetime()
		// Left alone, runtime.Goexit would travel through iter.Pull and end
		// the resumer too. A panic raised here takes its place.
		if v := recover(); !returned && v != (stopped{}) {
			panic(Capture(v))
		}
	}()
	for more := true; more; more = yield(struct{}{}) {
		r.body.Run()
		r.endLifetime()
		r.body, r.Context, r.cancelled, r.lifetime = nil, nil, false, nil
		r.runs++
	}
	returned = true
}

// Resume runs r on t until its body suspends or returns, and reports whether
// it returned; r must then be dropped. If the body panics or calls
// runtime.Goexit, Resume panics with a *Panic.
func (r *Routine) Resume(t *Thread) (returned bool) {
	home := r.home
	if home != t && (home.locked || t.locked) {
		panic("percore: an Async future was polled away from the core that started it")
	}
	defer home.running.Store(home.running.Swap(r.g))
	r.next()
	if r.body != nil {
		return false
	}
	if home.locked {
		home.watchSurplus()
		home.idle = append(home.idle, r)
	} else {
		r.stop()
	}
	return true
}

// Suspend returns control to Resume's caller. Only r's body may call it.
func (r *Routine) Suspend() {
	r.suspendedAt = framePointer()
	if !r.yield(struct{}{}) {
		panic(stopped{})
	}
}

// Cancel makes the body cancel all that it awaits, and ends its Lifetime.
func (r *Routine) Cancel() {
	r.cancelled = true
	r.endLifetime()
}

// Cancelled reports whether Cancel was called for the body that r is running.
func (r *Routine) Cancelled() bool { return r.cancelled }

// Lifetime returns a context that is done once the body is cancelled or ends.
func (r *Routine) Lifetime() context.Context {
	if r.lifetime == nil {
		ctx, end := context.WithCancel(context.Background())
		r.lifetime = &lifetime{ctx, end}
	}
	if r.cancelled {
		r.endLifetime()
	}
	return r.lifetime.ctx
}

func (r *Routine) endLifetime() {
	if r.lifetime != nil {
		r.lifetime.end()
	}
}

// Current reports whether the caller is r's body.
func (r *Routine) Current() bool { return r.g == self() }

func (r *Routine) unwind() {
	if r.yield == nil {
		r.home.forget(r) // never resumed, so serve will not run
	}
	defer r.home.running.Store(r.home.running.Swap(r.g))
	r.stop()
}

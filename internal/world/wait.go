package world

import (
	"context"
	"sync"
	"time"
)

// Sleep reports whether d passed before ctx was done.
func Sleep(ctx context.Context, w Threads, d time.Duration) bool {
	return w.Wait(max(d, 0), ctx.Done()) == TimedOut
}

// WithTimeout returns a context that is cancelled after d on w's clock.
func WithTimeout(ctx context.Context, w Threads, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if d <= 0 {
		cancel()
		return ctx, cancel
	}
	stop := w.AfterFunc(d, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// A Lock is a mutex that may be held across a Wait.
type Lock struct {
	threads Threads
	free    chan struct{} // holds a token while nobody has the lock
}

// NewLock returns an unlocked Lock for w's threads.
func NewLock(w Threads) *Lock {
	l := &Lock{w, make(chan struct{}, 1)}
	l.Unlock()
	return l
}

// Lock waits for l.
func (l *Lock) Lock() { l.threads.Wait(Forever, l.free) }

// Unlock releases l.
func (l *Lock) Unlock() { l.free <- struct{}{} }

// A Group is a sync.WaitGroup for a World's threads.
type Group struct {
	threads Threads

	mu      sync.Mutex
	running int
	none    chan struct{} // closed as running falls to zero
}

// NewGroup returns an empty Group of w's threads.
func NewGroup(w Threads) *Group {
	g := &Group{threads: w, none: make(chan struct{})}
	close(g.none)
	return g
}

// Go calls f on a thread of the group.
func (g *Group) Go(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running == 0 {
		g.none = make(chan struct{})
	}
	g.running++
	g.threads.Go(func() {
		defer g.leave()
		f()
	})
}

func (g *Group) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
	if g.running == 0 {
		close(g.none)
	}
}

// Wait waits until the group is empty.
func (g *Group) Wait() {
	g.mu.Lock()
	none := g.none
	g.mu.Unlock()
	g.threads.Wait(Forever, none)
}

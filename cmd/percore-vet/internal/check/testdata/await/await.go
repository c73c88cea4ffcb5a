package await

import (
	"context"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/percore/percore/cmd/percore-vet/internal/check/testdata/library"
	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

type session struct{ t *core.Task }

func (s *session) nap() { core.Sleep(1).Await(s.t) }

func inner(t *core.Task, conn *net.Conn) {
	nap := func() { core.Sleep(1).Await(t) }
	alias := t
	t.Go(func(child *core.Task) error {
		conn.Read(nil).Await(t)                        // want "net.ReadFuture.Await uses the outer t inside an inner task, which panics"
		future.Await(t, core.Sleep(1))                 // want "outer t"
		core.Sleep(1).Await(alias)                     // want "outer t"
		t.YieldIfNeeded()                              // want "outer t"
		t.Context()                                    // want "outer t"
		library.Nap(t)                                 // want "outer t"
		nap()                                          // want "outer t"
		conn.Std(t)                                    // want "outer t"
		net.Listen(t, "", "")                          // want "outer t"
		for range future.Repeat(conn.Receive).All(t) { // want "outer t"
		}
		defer func() {
			core.Sleep(1).Await(t) // want "outer t"
		}()
		return nil
	})
	core.Async(func(*core.Task) (struct{}, error) { return core.Sleep(1).Await(t) }).Await(t)        // want "inner task"
	future.Async(func(future.Awaiter) (struct{}, error) { return core.Sleep(1).Await(t) }).Await(t)  // want "inner task"
	core.SpawnBlocking(t, func(context.Context) (struct{}, error) { return core.Sleep(1).Await(t) }) // want "another goroutine"
}

func goroutines(t *core.Task, wg *sync.WaitGroup, g *errgroup.Group) {
	go func() {
		core.Sleep(1).Await(t) // want "uses the outer t on another goroutine"
	}()
	go library.Nap(t)                                   // want "library.Nap awaits with this task on another goroutine"
	go core.Sleep(1).Await(t)                           // want "another goroutine"
	go func(t *core.Task) { core.Sleep(1).Await(t) }(t) // want "another goroutine"
	wg.Go(func() { library.Nap(t) })                    // want "another goroutine"
	g.Go(func() error { return t.YieldIfNeeded() })     // want "another goroutine"
	g.Go(t.YieldIfNeeded)                               // want "another goroutine"
	time.AfterFunc(1, func() { library.Nap(t) })        // want "another goroutine"
	library.Detach(func() { library.Nap(t) })           // want "another goroutine"
	s := &session{t}
	go s.nap() // want "another goroutine"
}

func streams(t *core.Task, conn *net.Conn) {
	std := conn.Std(t)
	go io.Copy(io.Discard, std) // want "io.Copy uses a stream from Std on another goroutine"
	t.Go(func(t *core.Task) error {
		library.Line(std) // want "a stream made with the outer t inside an inner task"
		_, err := library.Line(conn.Std(t))
		return err
	})
	library.Line(std)
	core.All(
		func(*core.Task) error { return t.YieldIfNeeded() }, // want "inner task"
		func(t *core.Task) error { return t.YieldIfNeeded() },
	).Await(t)
	core.Blocking(func(context.Context) (struct{}, error) { return core.Sleep(1).Await(t) }).Await(t) // want "another goroutine"
}

func with(t *core.Task, f func(*core.Task)) { f(t) }

func right(t *core.Task) {
	t.Go(func(child *core.Task) error {
		t.Go(func(t *core.Task) error { return t.YieldIfNeeded() })
		t.SetName(t.Core().Runtime().Backend().Reason)
		core.Spawn(t, core.Sleep(1))
		library.Start(t)
		return child.YieldIfNeeded()
	})
	go func() {
		t.Go(func(t *core.Task) error { return t.YieldIfNeeded() })
		core.SpawnBlocking(t, func(context.Context) (int, error) { return 0, nil })
	}()
	go library.Start(t)
	go func(context.Context) {}(t.Context())
	library.Call(func() { library.Nap(t) })
	with(t, func(*core.Task) { library.Nap(t) })
	defer func() { library.Nap(t) }()
	(&session{t}).nap()
	go library.Nap(t) //percore:ok shows the panic
}

type table struct {
	mu    sync.Mutex
	rw    sync.RWMutex
	async coop.Mutex
}

func (b *table) release() { b.mu.Unlock() }

func (b *table) count() {
	b.mu.Lock()
	defer b.mu.Unlock()
}

func (b *table) held(t *core.Task) {
	b.mu.Lock()
	defer b.mu.Unlock()
	core.Sleep(1).Await(t) // want `while the sync.Mutex locked on line \d+ is held`
}

func (b *table) heldInHelper(t *core.Task, ok bool) {
	b.rw.RLock()
	b.count()
	if ok {
		b.rw.RUnlock()
		return
	}
	library.Nap(t) // want "sync.RWMutex"
	b.rw.RUnlock()
}

func (b *table) brief(t *core.Task, ok bool) {
	b.mu.Lock()
	for !ok {
		b.mu.Unlock()
		library.Nap(t)
		b.mu.Lock()
	}
	t.Context()
	library.Start(t)
	b.release()
	library.Nap(t)
	if ok {
		b.mu.Lock()
	}
	if ok {
		b.mu.Unlock()
	}
	b.async.Lock().Await(t)
	library.Nap(t)
}

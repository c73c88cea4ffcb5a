package dropped

import (
	"context"
	"log"
	"time"

	"github.com/percore/percore/cmd/percore-vet/internal/check/testdata/library"
	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

type own struct{ n int }

func (*own) Poll(*future.Context) future.Poll[int] { return future.Done(0, nil) }
func (*own) Cancel()                               {}

var _ future.Future[int] = &own{}

type lookalike struct{}

func (lookalike) Poll() int { return 0 }
func (lookalike) Cancel()   {}

func newOwn() *own                                { return &own{} }
func newLookalike() lookalike                     { return lookalike{} }
func two() (future.Awaitable[struct{}], error)    { return core.Sleep(1), nil }
func generic[F future.Future[int]](make func() F) { make() } // want "never awaited"

func statements(t *core.Task, conn *net.Conn, mu *coop.Mutex, ch *coop.Chan[int], h *core.JoinHandle[int]) {
	conn.Write(nil)       // want `the future from net.Conn.Write is never awaited, so it does nothing: call Await\(t\)`
	(mu.Lock())           // want "coop.Mutex.Lock"
	_ = ch.Send(1)        // want "coop.Chan.Send"
	var _ = core.Sleep(1) // want "core.Sleep"
	defer conn.Write(nil) // want "defer its Await"
	go conn.Write(nil)    // want "in place of go"
	h.Join()              // want "never awaited"
	newOwn()              // want "dropped.newOwn"
	_ = &own{1}           // want "never awaited"
	write := conn.Write
	write(nil)               // want "net.Conn.Write"
	if mu.Lock(); t != nil { // want "never awaited"
		log.Print()
	}
	for i := 0; i < 3; core.Sleep(1) { // want "never awaited"
		i++
	}
	switch mu.Lock(); { // want "never awaited"
	}
	_, err := two()                          // want "dropped.two"
	two()                                    // want "dropped.two"
	_, _ = err, mu.Lock()                    // want "never awaited"
	core.Timeout(1, conn.Write(nil))         // want "core.Timeout"
	defer core.Shield(1, conn.Write(nil))    // want "core.Shield"
	future.Case(conn.Read(nil))              // want "future.Select"
	future.Select(future.Case(mu.Lock()))    // want "from future.Select"
	net.Relay(conn, conn).WithIdleTimeout(1) // want "net.Relay"
}

func variables(t *core.Task, conn *net.Conn, parts [][]byte) {
	if err := conn.Write(nil); err != nil { // want "never awaited"
		log.Printf("write: %v", err)
	}
	unused := conn.Write(nil) // want "never awaited"
	_ = unused
	cancelled := conn.Write(nil) // want "never awaited"
	defer cancelled.Cancel()
	f := conn.Write(nil) // want "never awaited"
	f = conn.Write(nil)
	f.Await(t)
	captured := conn.Write(nil) // want "never awaited"
	captured = conn.Write(nil)
	defer func() { captured.Await(t) }()
	read := future.Case(conn.Read(nil)) // want "never awaited"
	log.Print(read.Err, read.Value)
	var all []future.Future[int]
	for _, part := range parts {
		all = append(all, conn.Write(part)) // want "never awaited"
	}
	log.Print(len(all))
	var last *net.WriteFuture
	for _, part := range parts {
		last = conn.Write(part) // want "overwritten by the next turn"
	}
	last.Await(t)
}

type holder struct{ pending future.Future[int] }

func (h *holder) current() future.Future[int] { return h.pending }

func started(t *core.Task, f future.Future[int]) future.Future[int] {
	f.Poll(future.ContextOf(t))
	return f
}

var global future.Future[int]

func right(t *core.Task, conn *net.Conn, file *fs.File, n *coop.Notify, h *holder, out chan future.Future[int], ok bool) (result future.Future[int]) {
	conn.Write(nil).Await(t)
	defer core.Shield(time.Second, conn.Write(nil)).Await(t)
	future.Await(t, newOwn())
	core.Spawn(t, conn.Write(nil))
	t.Go(func(*core.Task) error { return nil })
	core.SpawnBlocking(t, func(context.Context) (int, error) { return 0, nil })
	defer file.Close()
	library.Close(file)
	newLookalike()
	var _ future.Future[int] = &own{}
	h.pending, global = conn.Read(nil), conn.Read(nil)
	select {
	case out <- conn.Read(nil):
	default:
	}
	started(t, conn.Read(nil))
	if h.current() != nil {
		return conn.Read(nil)
	}
	relay := net.Relay(conn, conn)
	relay.WithIdleTimeout(1)
	relay.Await(t)
	net.Relay(conn, conn).WithIdleTimeout(1).Await(t)
	for {
		wait := n.Wait()
		if ok {
			break
		}
		wait.Await(t)
	}
	var f future.Future[int] = conn.Read(nil)
	if ok {
		f = core.Timeout(1, f)
	}
	t.Go(func(t *core.Task) error { _, err := future.Await(t, f); return err })
	var branches []future.Branch
	byName := map[int]future.Future[int]{}
	var chain future.Future[int] = newOwn()
	for i := range 3 {
		branches = append(branches, future.Case(conn.Read(nil)))
		byName[i] = conn.Read(nil)
		chain = core.Timeout(1, chain)
	}
	future.Await(t, chain)
	future.Join(branches...).Await(t)
	for _, f := range byName {
		future.Await(t, f)
	}
	local := holder{pending: conn.Read(nil)}
	future.Await(t, local.pending)
	await := conn.Read(nil).Await
	await(t)
	conn.Write(nil) //percore:ok on its line
	// percore:ok above it
	core.Timeout(1,
		conn.Write(nil))
	conn.Write(nil) // want "never awaited"
	result = conn.Read(nil)
	return
}

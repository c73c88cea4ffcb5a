package web

import (
	"context"
	"errors"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/poll"
)

// Standard returns a Handler that runs a handler of net/http, on a goroutine, so
// that it may block. The core still parses and writes.
//
// Its ResponseWriter is an [http.Flusher], [http.Hijacker], [http.CloseNotifier]
// and [io.ReaderFrom], and works with [http.ResponseController]; it is always full
// duplex. The request's context ends when the client leaves, the runtime aborts its
// tasks, or the handler returns. A drain waits for the handler, unless it has hijacked.
func Standard(handler http.Handler) Handler { return standard{handler} }

type standard struct{ handler http.Handler }

func (s standard) Serve(t *core.Task, w ResponseWriter, _ Request) error {
	x := w.exchange()
	if x.stage != open {
		return errBegun
	}
	c := &standardCall{handler: s.handler, w: w}
	if err := c.prepare(x); err != nil {
		return err
	}
	c.waker = future.ContextOf(t).Waker()
	dispatch(t.Core(), x.peer.clock.home, c)
	_, err := future.AwaitFunc(t, c.poll, c.cancel)
	if err == nil && x.stage != hijacked {
		err = c.writer.finish(t)
	}
	if err != nil && x.stage == open {
		x.resp.header.Reset() // it describes a response that will not be sent
	}
	return err
}

// A standardCall is one request of a standard handler.
//
// The handler's goroutines hand the core a future for each operation, and wait.
// The core keeps the exchange until the handler has returned or hijacked, and
// leaves the header of its response to the handler until the first of those.
type standardCall struct {
	// These never change.
	handler http.Handler
	w       ResponseWriter
	request *http.Request
	endCtx  context.CancelFunc

	// These are the handler's.
	writer standardWriter
	body   standardBody
	parts  requestParts

	// These are the core's.
	alarm     alarm
	cancelled bool

	mu        sync.Mutex
	waker     future.Waker
	orders    [2]*order // by direction
	deadlines [2]time.Time
	gone      chan bool // of CloseNotify, once that has been called
	returned  bool      // the handler has
	err       error     // its panic
	over      bool      // the core takes no more orders
}

// An order is an operation that a goroutine has the core do.
type order struct {
	future  future.Future[int]
	done    chan future.Poll[int]
	expired bool
}

var (
	errHandlerOver = errors.New("the handler has returned, or has hijacked its connection")
	errTwoOrders   = errors.New("another goroutine is using this body or ResponseWriter")
)

// do has the core poll f, and waits for the result.
func (c *standardCall) do(dir poll.Dir, f future.Future[int]) (int, error) {
	o := &order{future: f, done: make(chan future.Poll[int], 1)}
	var err error
	c.tell(func() {
		switch {
		case c.over || c.returned:
			err = errHandlerOver
		case c.orders[dir] != nil:
			err = errTwoOrders
		default:
			c.orders[dir] = o
		}
	})
	if err != nil {
		return 0, err
	}
	p := <-o.done
	return p.Value, p.Err
}

// tell calls change under the lock, and has the core look at the result.
func (c *standardCall) tell(change func()) {
	c.mu.Lock()
	change()
	waker := c.waker
	c.mu.Unlock()
	waker.Wake()
}

// run calls the handler, on a goroutine.
func (c *standardCall) run() {
	var err error
	returned := false
	defer func() {
		switch v := recover(); {
		case v == http.ErrAbortHandler:
			err = &Error{http.StatusInternalServerError, http.ErrAbortHandler}
		case !returned:
			p := coro.Capture(v)
			err = &core.PanicError{Value: p.Value, Stack: p.Stack}
		}
		c.endCtx()
		if form := c.request.MultipartForm; form != nil {
			_ = form.RemoveAll() // nobody is left to tell
		}
		c.tell(func() { c.returned, c.err = true, err })
	}()
	c.handler.ServeHTTP(&c.writer, c.request)
	c.writer.conclude()
	returned = true
}

func (c *standardCall) cancel() {
	c.cancelled = true
	c.endCtx()
}

// poll carries out the orders, and is ready when the handler needs the core no more.
func (c *standardCall) poll(cx *future.Context) future.Poll[struct{}] {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waker = cx.WakerFor("a standard handler")
	if c.cancelled {
		select {
		case c.gone <- true:
		default: // it has been told, or has not asked
		}
	}
	for _, dir := range [...]poll.Dir{poll.Out, poll.In} {
		if c.orders[dir] != nil {
			c.carryOut(cx, dir)
		}
	}
	gone := c.w.x.stage == hijacked
	if !c.returned && !gone || c.orders != [2]*order{} {
		return future.Pending[struct{}]()
	}
	c.over = true
	if c.err == nil && !gone && c.pastDeadline(cx, poll.Out) {
		c.err = &Error{http.StatusServiceUnavailable, os.ErrDeadlineExceeded}
	}
	if c.alarm.home != nil {
		c.alarm.stop()
	}
	return future.Done(struct{}{}, c.err)
}

func (c *standardCall) carryOut(cx *future.Context, dir poll.Dir) {
	o := c.orders[dir]
	o.expired = o.expired || dir == poll.Out && c.pastDeadline(cx, dir)
	if o.expired || c.cancelled || c.returned {
		o.future.Cancel()
	}
	p := o.future.Poll(cx)
	if !p.Ready && !o.expired && c.pastDeadline(cx, dir) {
		o.expired = true
		o.future.Cancel()
		p = o.future.Poll(cx)
	}
	if !p.Ready {
		return
	}
	if o.expired && isCancellation(p.Err) {
		p.Err = os.ErrDeadlineExceeded
	}
	c.orders[dir] = nil
	o.done <- p //percore:ok it has room for this one result
}

func (c *standardCall) pastDeadline(cx *future.Context, dir poll.Dir) bool {
	if c.deadlines[dir].IsZero() {
		return false
	}
	c.alarm.bind(cx, c.waker)
	deadline := max(c.alarm.home.At(c.deadlines[dir]), unset+1)
	return c.alarm.overdue(&deadline, 0)
}

// Package bridge gives ordinary goroutines the standard net.Listener and net.Conn
// on top of a runtime, so that net/http and its like run over percore unchanged.
//
// Every call is handed to a core and waited for, which costs two wake-ups: the
// bridge is for compatibility, and tasks are for speed. Calls block, so a task
// must never make them. It has [net.Conn.Std] instead.
//
// Listeners stop accepting when the runtime begins to drain. A connection holds
// the drain open only during a call, so shut a server down before its runtime.
// Calls that a stopping runtime ends or refuses return an error that matches
// both [core.ErrStopped] and [net.ErrClosed].
package bridge

import (
	"context"
	"errors"
	stdnet "net"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

type stoppedError struct{}

func (stoppedError) Error() string   { return core.ErrStopped.Error() }
func (stoppedError) Unwrap() []error { return []error{core.ErrStopped, net.ErrClosed} }

// run runs f as a task and waits for it. When ctx is done it cancels f, and still
// waits, so that neither a result nor the caller's memory is left with the core.
// If f is cut short, the error is a copy of op that says why.
func run[T any](ctx context.Context, where core.Spawner, op net.OpError, f future.Future[T]) (T, error) {
	task := core.Spawn(where, f)
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, task.Abort)()
	}
	value, err := future.BlockOn(context.Background(), task.Join())
	if !errors.Is(err, context.Canceled) && !errors.Is(err, core.ErrStopped) {
		return value, err
	}
	failure := op
	if failure.Err = ctx.Err(); failure.Err == nil {
		failure.Err = stoppedError{}
	}
	return value, &failure
}

// call returns a future that calls f on its core.
func call(f func() error) future.Future[struct{}] {
	return future.Func(func(*future.Context, bool) future.Poll[struct{}] { return future.Done(struct{}{}, f()) })
}

// A Dialer makes connections on a runtime. Its DialContext suits http.Transport.
type Dialer struct {
	// Runtime must be set. Each connection goes to the core that is free first.
	Runtime *core.Runtime
	// Options says how to connect.
	Options net.Dialer
}

// DialContext is like [net.Dial], and returns a [*Conn]. If ctx is done first, it
// closes what it has made and returns an error that matches ctx.Err().
func (d Dialer) DialContext(ctx context.Context, network, address string) (stdnet.Conn, error) {
	op := net.OpError{Op: "dial", Net: network, Err: ctx.Err()}
	if op.Err != nil {
		return nil, &op
	}
	return run(ctx, d.Runtime, op, core.Async(func(t *core.Task) (stdnet.Conn, error) {
		conn, err := d.Options.Dial(network, address).Await(t)
		if err != nil {
			return nil, err
		}
		return &Conn{conn: conn, core: t.Core()}, nil
	}))
}

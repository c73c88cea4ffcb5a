// Package bridge gives ordinary goroutines a standard net.Listener and net.Conn
// that belong to a runtime, so that net/http and its like run beside its tasks
// unchanged, and stop with them.
//
// A core opens each socket and gives it to Go's own poller, so calls cost what the
// standard library's do. They block, so a task must never make them. It has
// [net.Conn.Std] instead, and [net.Conn.HandOff] to pass a connection on.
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

// run runs body as a task and waits for it. When ctx is done it cancels body, and
// still waits, so that no result is left with the core. If body is cut short, the
// error is a copy of op that says why.
func run[T any](ctx context.Context, where core.Spawner, op net.OpError, body func(*core.Task) (T, error)) (T, error) {
	task := core.Spawn(where, core.Async(body))
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, task.Abort)()
	}
	value, err := future.BlockOn(context.Background(), task.Join())
	if !errors.Is(err, context.Canceled) && !errors.Is(err, core.ErrStopped) {
		return value, err
	}
	op.Err = ctx.Err()
	if op.Err == nil {
		op.Err = stoppedError{}
	}
	return value, &op
}

// A Dialer makes connections on a runtime. Its DialContext suits http.Transport.
type Dialer struct {
	// Runtime must be set. Each connection is made by the core that is free first.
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
	return run(ctx, d.Runtime, op, func(t *core.Task) (stdnet.Conn, error) {
		conn, err := d.Options.Dial(network, address).Await(t)
		if err != nil {
			return nil, err
		}
		defer conn.Close() // which does nothing once it has been handed off
		socket, err := conn.HandOff().Await(t)
		if err != nil {
			return nil, err
		}
		return newConn(d.Runtime, socket), nil
	})
}

package coro

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// ErrGoexit is the value of a Panic that stands for a call to runtime.Goexit.
var ErrGoexit = errors.New("runtime.Goexit was called")

// A Panic is a recovered panic with the stack on which it was raised.
type Panic struct {
	Value any
	Stack []byte
}

// Error returns the panic's value and stack.
func (p *Panic) Error() string { return fmt.Sprintf("panic: %v\n\n%s", p.Value, p.Stack) }

// Capture describes the recovered value v, or a Goexit if v is nil. It must be
// called from the deferred function that recovered v, while the stack still
// shows the culprit.
func Capture(v any) *Panic {
	switch v := v.(type) {
	case *Panic:
		return v
	case nil:
		return &Panic{ErrGoexit, debug.Stack()}
	default:
		return &Panic{v, debug.Stack()}
	}
}

// Catch calls f and returns its panic, if any.
func Catch(f func()) (p *Panic) {
	defer func() {
		if v := recover(); v != nil {
			p = Capture(v)
		}
	}()
	f()
	return nil
}

type bodyFunc func()

func (f bodyFunc) Run() { f() }

// Guard is like Catch but also survives runtime.Goexit, at the price of
// running f on a coroutine of its own.
func Guard(f func()) *Panic {
	var t Thread
	return Catch(func() { t.Start(bodyFunc(f)).Resume(&t) })
}

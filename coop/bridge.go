package coop

import (
	"context"
	"io"
	"os"
	"os/signal"

	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
)

// RecvFrom returns a future of the next value of a Go channel, or of [io.EOF] if
// that is closed. It uses a goroutine only while it has to wait. Cancelled, it
// returns a value that it had already taken, and otherwise takes none.
func RecvFrom[T any](ch <-chan T) future.Awaitable[T] {
	received := func(value T, ok bool) future.Poll[T] {
		if !ok {
			return future.Fail[T](io.EOF)
		}
		return future.Done(value, nil)
	}
	return bridge("a Go channel", func() future.Poll[T] {
		select {
		case value, ok := <-ch:
			return received(value, ok)
		default:
			return future.Pending[T]()
		}
	}, func(cancel <-chan struct{}) future.Poll[T] {
		select {
		case value, ok := <-ch:
			return received(value, ok)
		case <-cancel:
			return future.Fail[T](context.Canceled)
		}
	})
}

// SendTo returns a future that sends value to a Go channel, or fails with
// [ErrClosed] if that is closed. It uses a goroutine only while it has to wait.
// If it is cancelled, value was sent if and only if the error is nil.
func SendTo[T any](ch chan<- T, value T) future.Awaitable[struct{}] {
	return bridge("room in a Go channel", func() (p future.Poll[struct{}]) {
		defer recoverClosed(&p)
		select {
		case ch <- value:
			return future.Done(struct{}{}, nil)
		default:
			return future.Pending[struct{}]()
		}
	}, func(cancel <-chan struct{}) (p future.Poll[struct{}]) {
		defer recoverClosed(&p)
		select {
		case ch <- value:
			return future.Done(struct{}{}, nil)
		case <-cancel:
			return future.Fail[struct{}](context.Canceled)
		}
	})
}

// recoverClosed keeps a send to a closed channel from ending the process, as it
// would on a goroutine where the sender cannot recover.
func recoverClosed(p *future.Poll[struct{}]) {
	if recover() != nil {
		*p = future.Fail[struct{}](ErrClosed)
	}
}

// bridge returns a future that calls try and, if that is pending, block on a
// goroutine. Only block knows whether it took effect, so a cancelled future
// closes cancel and waits for its answer.
func bridge[T any](what string, try func() future.Poll[T], block func(cancel <-chan struct{}) future.Poll[T]) future.Awaitable[T] {
	var answer *RecvFuture[future.Poll[T]]
	var cancel chan struct{}
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[T] {
		switch {
		case answer == nil && cancelled:
			return future.Fail[T](context.Canceled)
		case answer == nil:
			if !cx.Spend() {
				return future.Pending[T]()
			}
			if p := try(); p.Ready {
				return p
			}
			outcome, stop := NewOneshot[future.Poll[T]](), make(chan struct{})
			answer, cancel = outcome.Recv(), stop
			go func() { _ = outcome.TrySend(block(stop)) }() // nobody else sends or closes
		case cancelled && cancel != nil:
			close(cancel)
			cancel = nil
		}
		if p := answer.Poll(cx); p.Ready {
			return p.Value
		}
		cx.WakerFor(what)
		return future.Pending[T]()
	})
}

// Done returns a future that succeeds once ctx is done; ctx.Err says why. No
// goroutine waits for a context of the standard library. Cancelling the future
// only ends the wait.
func Done(ctx context.Context) future.Awaitable[struct{}] {
	var done Notify
	var stop func() bool
	notified := done.Wait()
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[struct{}] {
		if cancelled {
			notified.Cancel()
		} else if stop == nil {
			if ctx.Err() != nil {
				done.NotifyAll()
			} else {
				stop = reactor.WorldOf(cx).OnDone(ctx, done.NotifyAll)
			}
		}
		p := notified.Poll(cx)
		if !p.Ready {
			cx.WakerFor("a context")
		} else if stop != nil {
			stop()
		}
		return p
	})
}

// Signal returns a future of the first of the given signals to arrive. It catches
// them from its first poll until it is ready, so a second interrupt ends the
// process as usual. To catch every one, as for SIGHUP, give a channel to
// [signal.Notify] and await it with [RecvFrom].
//
// Cancelled, the future returns a signal that it had already caught.
func Signal(first os.Signal, others ...os.Signal) future.Awaitable[os.Signal] {
	signals := append([]os.Signal{first}, others...)
	caught := make(chan os.Signal, 1)
	return bridge("a signal", func() future.Poll[os.Signal] {
		signal.Notify(caught, signals...)
		return future.Pending[os.Signal]()
	}, func(cancel <-chan struct{}) future.Poll[os.Signal] {
		var sig os.Signal
		select {
		case sig = <-caught:
		case <-cancel:
		}
		signal.Stop(caught) // delivers a signal that is on its way
		if sig == nil && len(caught) > 0 {
			sig = <-caught
		}
		if sig == nil {
			return future.Fail[os.Signal](context.Canceled)
		}
		return future.Done(sig, nil)
	})
}

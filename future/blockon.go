package future

import (
	"context"

	"github.com/percore/percore/internal/coro"
)

type signal chan struct{}

func (s signal) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// BlockOn polls f on the calling goroutine, sleeping between wake-ups, until it
// is ready. It serves futures that need no core: joining a task, or a channel
// that crosses cores. Never call it from a task, whose core would sleep too.
//
// When ctx is done, BlockOn cancels f and waits for its outcome.
func BlockOn[T any](ctx context.Context, f Future[T]) (T, error) {
	woken := make(signal, 1)
	cx := NewContext(woken, nil)
	simulator := coro.Bound()
	for done := ctx.Done(); ; {
		cancelled := ctx.Err() != nil
		if p := pollChild(f, cx, cancelled); p.Ready {
			return p.Value, p.Err
		}
		if cancelled {
			done = nil
		}
		if simulator != nil {
			simulator.Wait(-1, woken, done)
			continue
		}
		select {
		case <-woken:
		case <-done:
		}
	}
}

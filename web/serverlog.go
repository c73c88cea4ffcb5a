package web

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/percore/percore/core"
)

// failuresPerSecond bounds what a Server logs.
const failuresPerSecond = 10

// A failureLog counts the failures of one second.
type failureLog struct {
	mu              sync.Mutex
	second          int64
	logged, skipped int
}

// admit reports whether a failure at now is logged, and how many before it were not.
func (l *failureLog) admit(now instant) (skipped int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if second := now / int64(time.Second); second != l.second {
		l.second, l.logged = second, 0
	}
	if l.logged == failuresPerSecond {
		l.skipped++
		return 0, false
	}
	l.logged++
	skipped, l.skipped = l.skipped, 0
	return skipped, true
}

// logFailure logs a handler's error, unless that is an answer or the client's doing.
func (s *Server) logFailure(x *exchange, err error) {
	_, answer := errors.AsType[*Error](err)
	_, panicked := errors.AsType[*core.PanicError](err)
	if !panicked && (answer || x.sendErr != nil || errors.Is(err, context.Canceled)) {
		return
	}
	if skipped, ok := s.failures.admit(x.peer.clock.home.Recent()); ok {
		cmp.Or(s.Logger, slog.Default()).Error("percore: an HTTP handler failed",
			"method", x.req.method, "path", string(x.req.cleanPath()), "client", x.peer.Remote, "error", err, "not_logged", skipped)
	}
}

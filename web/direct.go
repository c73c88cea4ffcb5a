package web

import "github.com/percore/percore/future"

// A large body that needs no framing goes to the connection itself, and is not
// copied into the wire's output first.

const (
	// minDirect is the least that is worth a send apart from what came before it.
	minDirect = 2 * maxOutput
	// maxDirect is what the kernel is asked to send at once.
	maxDirect = 1 << 20
)

// plainWire returns x's wire if the body goes to its socket as it is, or else nil.
func (x *exchange) plainWire() *wire {
	end, isRaw := x.stream.(rawEnd)
	if !isRaw || x.resp.length == unknownLength || x.peer.TLS != nil {
		return nil
	}
	return end.raw()
}

// sendDirectly starts to send some of f's bytes, once the wire has sent its own.
func (f *WriteFuture) sendDirectly(cx *future.Context, x *exchange) error {
	to := x.plainWire()
	if err := to.flush(cx); err != nil {
		return x.noteSend(err)
	}
	step := min(len(f.p), to.directStep())
	to.outLent, f.direct = true, patiently[int](to, to.conn.Write(f.p[:step]))
	return f.collect(cx, x)
}

// collect advances f's direct write. Whatever has happened, f has to wait for its
// end, since the kernel may hold the bytes.
func (f *WriteFuture) collect(cx *future.Context, x *exchange) error {
	if f.cancelled || x.sendErr != nil {
		f.direct.Cancel()
	}
	p := f.direct.Poll(cx)
	if !p.Ready {
		return errWait
	}
	f.direct, f.p = nil, f.p[p.Value:]
	f.count(x, p.Value)
	to := x.plainWire()
	to.outLent = false
	to.progressed()
	if to.outErr == nil && !isCancellation(p.Err) {
		to.outErr = p.Err
	}
	return x.noteSend(to.outErr)
}

// directStep returns how much one write on w's connection itself should send.
func (w *wire) directStep() int {
	if _, known := w.conn.SendIdle(); !known {
		return maxOutput // only the end of a step shows progress
	}
	return maxDirect
}

// patiently limits a write that is made on w's connection itself.
func patiently[T any](w *wire, write future.Future[T]) future.Future[T] {
	w.writeBy = unset
	return future.Func(func(cx *future.Context, cancelled bool) future.Poll[T] {
		if cancelled {
			write.Cancel()
		}
		p := write.Poll(cx)
		w.writer = cx.Waker()
		if !p.Ready && w.outErr == nil && w.stalled() {
			w.outErr = errWriteTimeout
			write.Cancel()
			p = write.Poll(cx)
		}
		return p
	})
}

package web

import (
	"fmt"
	"io"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

// A wholeBody is a source that is in memory, and so can be sent again.
type wholeBody struct {
	all []byte
	at  int
}

func (m *message) setBody(p []byte) {
	m.body, m.length, m.taken, m.bodiless = &wholeBody{all: p}, int64(len(p)), 0, len(p) == 0
}

func (b *wholeBody) peek(*future.Context) ([]byte, error) {
	if b.at == len(b.all) {
		return nil, io.EOF
	}
	return b.all[b.at:], nil
}

func (b *wholeBody) consume(n int) { b.at += n }

// produceSize is what one call of a body's function is asked for.
const produceSize = 32 << 10

// A producedBody is a source that a user's function fills.
type producedBody struct {
	read    func(t *core.Task, p []byte) (int, error)
	pending future.Future[int] // the call of read in progress
	core    *core.Core         // on which that runs
	buf     []byte
	unread  []byte
	left    int64 // of a length that is known
	err     error
}

func (b *producedBody) peek(cx *future.Context) ([]byte, error) {
	for len(b.unread) == 0 {
		if b.err != nil {
			return nil, b.err
		}
		if !cx.Spend() || !b.produce(cx) {
			return nil, errWait
		}
	}
	return b.unread, nil
}

// produce advances a call of read, and reports whether it has returned.
func (b *producedBody) produce(cx *future.Context) bool {
	if b.buf == nil {
		b.buf, b.core = make([]byte, produceSize), core.Of(cx)
	}
	call := b.pending
	if call == nil {
		call = core.Async(func(t *core.Task) (int, error) { return b.read(t, b.buf) })
	}
	b.pending = nil // a call that panics is not polled again
	p := call.Poll(cx)
	if !p.Ready {
		b.pending = call
		return false
	}
	b.unread, b.err = b.buf[:p.Value], p.Err
	if b.left == unknownLength {
		return true
	}
	b.left -= int64(p.Value)
	switch {
	case b.left < 0:
		b.unread, b.err = nil, errOverLength
	case b.left > 0 && b.err == io.EOF:
		b.err = fmt.Errorf("the body ended %d bytes before its length", b.left)
	}
	return true
}

func (b *producedBody) consume(n int) { b.unread = b.unread[n:] }

// stop cancels a call of read in progress, and leaves it to a task of its own.
func (b *producedBody) stop() {
	if b.pending != nil {
		b.pending.Cancel()
		core.Spawn(b.core, future.Map(b.pending, func(int, error) (int, error) { return 0, nil }))
		b.pending, b.err = nil, io.ErrClosedPipe
	}
}

package web

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/percore/percore/future"
)

const polledAfterReady = "percore: a finished future was polled again"

var errTwoReads = errors.New("another read of this body is pending")

// A ReadFuture is the future of a read from a body.
type ReadFuture struct {
	m     *message
	p     []byte
	epoch uint32

	claimed, cancelled, finished bool
}

// Poll implements [future.Future].
func (f *ReadFuture) Poll(cx *future.Context) future.Poll[int] {
	data, err := f.next(cx)
	if err == errWait {
		return future.Pending[int]()
	}
	n := copy(f.p, data)
	if n > 0 {
		f.m.consume(n)
	}
	f.finish()
	return future.Done(n, err)
}

// next is peek, with the checks that a user's read needs.
func (f *ReadFuture) next(cx *future.Context) ([]byte, error) {
	if f.finished {
		panic(polledAfterReady)
	}
	m := f.m.at(f.epoch)
	switch {
	case f.cancelled:
		return nil, context.Canceled
	case m.reading && !f.claimed:
		return nil, errTwoReads
	case m.bodiless || m.body == nil:
		return nil, io.EOF
	case !cx.Spend():
		return nil, errWait
	}
	m.reading, f.claimed = true, true
	if m.exchange != nil {
		m.exchange.invite()
	}
	return m.peek(cx)
}

func (f *ReadFuture) finish() {
	f.finished = true
	if f.claimed {
		f.m.reading = false
	}
}

// Cancel implements [future.Future].
func (f *ReadFuture) Cancel() { f.cancelled = true }

// Await implements [future.Awaitable].
//
//go:noinline
func (f *ReadFuture) Await(a future.Awaiter) (int, error) {
	return future.AwaitFunc(a, f.Poll, f.Cancel)
}

// A ReadAllFuture is the future of a whole body.
type ReadAllFuture struct {
	read     ReadFuture
	limit    int
	tooLarge error
	body     []byte
}

// Poll implements [future.Future].
func (f *ReadAllFuture) Poll(cx *future.Context) future.Poll[[]byte] {
	err := f.gather(cx)
	if err == errWait {
		return future.Pending[[]byte]()
	}
	f.read.finish()
	return future.Done(f.body, err)
}

func (f *ReadAllFuture) gather(cx *future.Context) error {
	m := f.read.m.at(f.read.epoch)
	if !m.bodiless && m.length-m.taken > int64(f.limit-len(f.body)) {
		return f.tooLarge // before a client that waits is asked to send it
	}
	for {
		data, err := f.read.next(cx)
		switch {
		case err == io.EOF:
			f.body = slices.Clip(f.body)
			return nil
		case err != nil:
			return err
		case len(data) > f.limit-len(f.body):
			return f.tooLarge
		}
		f.body = append(f.body, data...)
		m.consume(len(data))
	}
}

// Cancel implements [future.Future].
func (f *ReadAllFuture) Cancel() { f.read.Cancel() }

// Await implements [future.Awaitable].
func (f *ReadAllFuture) Await(a future.Awaiter) ([]byte, error) { return future.Await(a, f) }

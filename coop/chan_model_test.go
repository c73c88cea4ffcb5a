package coop_test

import (
	"context"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/future"
)

type modelSend struct {
	*probe[struct{}]
	value int
	sent  bool
}

// A chanModel is a channel as a list of values and two lists of unfinished
// operations. The first len(values) receivers are owed a value each.
type chanModel struct {
	capacity  int
	values    []int
	closed    bool
	senders   []*modelSend
	receivers []*probe[int]
}

func (m *chanModel) send(value int) error {
	switch {
	case m.closed:
		return coop.ErrClosed
	case len(m.values) == m.capacity:
		return coop.ErrFull
	}
	m.values = append(m.values, value)
	return nil
}

func (m *chanModel) ended() bool { return m.closed && len(m.values) == 0 }

// recv is a receive with so many others ahead of it.
func (m *chanModel) recv(ahead int) future.Poll[int] {
	if m.ended() {
		return future.Fail[int](io.EOF)
	}
	if ahead >= len(m.values) {
		return future.Pending[int]()
	}
	value := m.values[0]
	m.values = m.values[1:]
	for _, s := range m.senders {
		s.sent = s.sent || m.send(s.value) == nil
	}
	return future.Done(value, nil)
}

func TestChanAgreesWithModel(t *testing.T) {
	eachSeed(t, func(t *testing.T, r *rand.Rand) {
		m := chanModel{capacity: 1 + r.IntN(4)}
		ch := coop.NewChan[int](m.capacity)
		closeAt := r.IntN(600)
		for step := range 400 {
			cancel := r.IntN(3) == 0
			switch op := r.IntN(8); {
			case step == closeAt:
				ch.Close()
				m.closed = true
			case op == 0:
				require.Equal(t, m.send(step), ch.TrySend(step))
			case op == 1:
				want := m.recv(len(m.receivers))
				if !want.Ready {
					want = future.Fail[int](coop.ErrEmpty)
				}
				require.Equal(t, want, future.Done(ch.TryRecv()))
			case op == 2:
				if err := m.send(step); err == coop.ErrFull {
					m.senders = append(m.senders, &modelSend{probe: pending(t, ch.Send(step)), value: step})
				} else {
					require.Equal(t, future.Fail[struct{}](err), newProbe(ch.Send(step)).poll())
				}
			case op == 3:
				p, want := newProbe(ch.Recv()), m.recv(len(m.receivers))
				require.Equal(t, want, p.poll())
				if !want.Ready {
					m.receivers = append(m.receivers, p)
				}
			case op <= 5 && len(m.senders) > 0:
				m.pollSender(t, r.IntN(len(m.senders)), cancel)
			case op > 5 && len(m.receivers) > 0:
				m.pollReceiver(t, r.IntN(len(m.receivers)), cancel)
			}
			require.Equal(t, len(m.values), ch.Len())
			for _, s := range m.senders {
				require.Equal(t, s.sent || m.closed, s.woken, "sender at step %d", step)
			}
			for i, p := range m.receivers {
				require.Equal(t, i < len(m.values) || m.ended(), p.woken, "receiver at step %d", step)
			}
		}
	})
}

func (m *chanModel) pollSender(t *testing.T, i int, cancel bool) {
	s, want := m.senders[i], future.Pending[struct{}]()
	switch {
	case s.sent:
		want = succeeded
	case cancel:
		want = cancelled
	case m.closed:
		want = future.Fail[struct{}](coop.ErrClosed)
	}
	if cancel {
		s.Cancel()
	}
	require.Equal(t, want, s.poll())
	if want.Ready {
		m.senders = slices.Delete(m.senders, i, i+1)
	}
}

func (m *chanModel) pollReceiver(t *testing.T, i int, cancel bool) {
	p, want := m.receivers[i], future.Fail[int](context.Canceled)
	if cancel {
		p.Cancel()
	} else {
		want = m.recv(i)
	}
	require.Equal(t, want, p.poll())
	if want.Ready {
		m.receivers = slices.Delete(m.receivers, i, i+1)
	}
}

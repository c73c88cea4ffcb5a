package coop_test

import (
	"context"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/future"
)

type publisher interface {
	TrySend(int) error
	Subscribe() *coop.Subscription[int]
	Close()
}

// A modelSubscription has a queue of its own, which drops its oldest value when full.
type modelSubscription struct {
	*coop.Subscription[int]
	waiting *probe[int]
	unread  []int
	missed  uint64
}

func (s *modelSubscription) recv(closed bool) (p future.Poll[int]) {
	switch {
	case s.missed > 0:
		p, s.missed = future.Fail[int](&coop.LagError{Missed: s.missed}), 0
	case len(s.unread) > 0:
		p, s.unread = future.Done(s.unread[0], nil), s.unread[1:]
	case closed:
		p = future.Fail[int](io.EOF)
	}
	return p
}

func TestBroadcastAgreesWithModel(t *testing.T) {
	eachSeed(t, func(t *testing.T, r *rand.Rand) {
		capacity := 1 + r.IntN(5)
		checkPublisher(t, r, coop.NewBroadcast[int](capacity), capacity)
	})
}

func TestWatchAgreesWithModel(t *testing.T) {
	eachSeed(t, func(t *testing.T, r *rand.Rand) { checkPublisher(t, r, coop.NewWatch(-1), 1) })
}

func checkPublisher(t *testing.T, r *rand.Rand, ch publisher, capacity int) {
	watch, isWatch := ch.(*coop.Watch[int])
	var subs []*modelSubscription
	latest, closed, closeAt := -1, false, r.IntN(450)
	for step := range 300 {
		switch op := r.IntN(8); {
		case step == closeAt:
			ch.Close()
			closed = true
		case len(subs) == 0 || op == 0 && len(subs) < 3:
			s := &modelSubscription{Subscription: ch.Subscribe()}
			subs = append(subs, s)
			if isWatch {
				s.unread = []int{latest}
			}
		case op < 2 && closed:
			require.Equal(t, coop.ErrClosed, ch.TrySend(step))
		case op < 2:
			require.NoError(t, ch.TrySend(step))
			latest = step
			for _, s := range subs {
				s.unread = append(s.unread, step)
				if len(s.unread) > capacity {
					s.unread = s.unread[1:]
					if !isWatch {
						s.missed++
					}
				}
			}
		default:
			subs[r.IntN(len(subs))].step(t, r, closed)
		}
		for _, s := range subs {
			if s.waiting != nil {
				require.Equal(t, closed || len(s.unread) > 0, s.waiting.woken, "step %d", step)
			}
		}
		if isWatch {
			require.Equal(t, latest, watch.Load())
		}
	}
}

func (s *modelSubscription) step(t *testing.T, r *rand.Rand, closed bool) {
	switch {
	case s.waiting != nil && r.IntN(3) == 0:
		require.Equal(t, future.Fail[int](context.Canceled), s.waiting.cancel())
		s.waiting = nil
	case s.waiting == nil && r.IntN(3) == 0:
		want := s.recv(closed)
		if !want.Ready {
			want = future.Fail[int](coop.ErrEmpty)
		}
		require.Equal(t, want, future.Done(s.TryRecv()))
	default:
		if s.waiting == nil {
			s.waiting = newProbe(s.Recv())
		}
		want := s.recv(closed)
		require.Equal(t, want, s.waiting.poll())
		if want.Ready {
			s.waiting = nil
		}
	}
}

func TestSubscriptionRefusesASecondWaiter(t *testing.T) {
	b := coop.NewBroadcast[int](1)
	s := b.Subscribe()
	first := pending(t, s.Recv())
	assert.ErrorContains(t, newProbe(s.Recv()).poll().Err, "two Recvs")
	require.NoError(t, b.TrySend(1))
	assert.Equal(t, future.Done(1, nil), first.poll())
}

package net

import (
	"math"
	"time"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reserve"
)

// Cores that share clients by load hand them to each other. A listener is handed
// clients only while it is accepting, and passes on those that it leaves waiting.
const (
	maxAhead     = reserve.HandedOver
	reofferAfter = 100 * time.Millisecond
)

// handOff gives c to the sibling with the least load, if that is less than limit,
// and reports whether it did.
func (l *Listener) handOff(c client, limit int32) bool {
	g := l.member.group
	if g.reusePort && g.spread == ByHash {
		return false
	}
	var to *Listener
	for _, m := range g.list() {
		other := m.listener
		if other == l || !other.accepting.Load() || other.ahead.Load() >= maxAhead {
			continue
		}
		if load := other.load.Load(); load < limit {
			to, limit = other, load
		}
	}
	return to != nil && to.hand(c)
}

// hand queues c on l, from another core, unless l is full or its core has stopped.
func (l *Listener) hand(c client) bool {
	l.load.Add(1)
	if l.ahead.Add(1) <= maxAhead && l.home.Post(func() { l.receive(c) }) {
		return true
	}
	l.ahead.Add(-1)
	l.load.Add(-1)
	return false
}

func (l *Listener) receive(c client) {
	l.handed = append(l.handed, c)
	if l.closed {
		l.passOn()
		return
	}
	if !l.reoffer.IsSet() {
		l.home.Timers.Set(&l.reoffer, l.home.After(reofferAfter))
	}
	l.wake(poll.In)
}

func (l *Listener) takeHanded() client {
	c := l.handed[0]
	l.handed = l.handed[1:]
	l.ahead.Add(-1)
	if len(l.handed) == 0 {
		l.home.Timers.Stop(&l.reoffer)
	}
	return c
}

// passOn gives the clients that l was handed to its siblings. If they have no
// room, it keeps them, or refuses them if l is closed.
func (l *Listener) passOn() {
	for len(l.handed) > 0 {
		if !l.handOff(l.handed[0], math.MaxInt32) {
			if !l.closed {
				return
			}
			poll.Refuse(l.home.World, l.handed[0].sys)
		}
		l.takeHanded()
		l.load.Add(-1)
	}
}

// offerAgain passes on the clients that l has left waiting.
func (l *Listener) offerAgain() {
	if !l.busy[poll.In] {
		l.accepting.Store(false)
		l.passOn()
	}
	if len(l.handed) > 0 {
		l.home.Timers.Set(&l.reoffer, l.home.After(reofferAfter))
	}
}

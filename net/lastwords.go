package net

import (
	"time"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
)

const (
	// A survivor that takes nothing for this long is reset. The patience grows
	// with the time for which it has been reading, since a slow reader's window
	// opens in large steps.
	minPatience = 5 * time.Second
	maxPatience = 30 * time.Second

	// No event says that a peer has acknowledged bytes, so it is looked for.
	minLookEvery = 2 * time.Millisecond
	maxLookEvery = 100 * time.Millisecond
)

// lastWords is the state of a relay that is failing.
type lastWords struct {
	began    int64
	nextLook int64
	survivor uint8 // the index of the side that has not failed
	whole    bool  // the other had ended its stream, which is then worth the longest wait
}

// lastWordsOver reports whether the survivor has all that the failed side sent,
// or has stopped taking it. If not, it sets the timer. Passed says that the
// flows have ended, so that only the kernel holds bytes, which a reset would discard.
func (r *RelayFuture) lastWordsOver(passed bool) bool {
	w := &r.lastWords
	survivor := r.conns[w.survivor]
	home := survivor.home
	if passed && survivor.fd.Kind != poll.TCP {
		return true // they are in the peer's own queue
	}
	due := home.Expired(&r.timer, w.nextLook)
	if !due && !passed {
		return false
	}
	undelivered, now := survivor.fd.Undelivered(), home.Now()
	if undelivered != r.undelivered {
		r.undelivered, r.since = undelivered, now
	}
	if passed && undelivered == 0 || time.Duration(now-r.since) >= r.patience() {
		return true
	}
	w.nextLook = reactor.Add(now, min(max(time.Duration(now-w.began)/8, minLookEvery), maxLookEvery))
	home.Timers.Set(&r.timer, w.nextLook)
	return false
}

func (r *RelayFuture) patience() time.Duration {
	patience := min(minPatience+4*time.Duration(r.since-r.lastWords.began), maxPatience)
	if r.lastWords.whole {
		patience = maxPatience
	}
	if r.idle > 0 {
		return min(patience, r.idle)
	}
	return patience
}

package core

import "time"

const (
	// maxScore is how many hits are remembered. A miss cancels two, so a core
	// spins while work arrives in time at least two times in three.
	maxScore = 8
	missCost = 2
	// wakeUpCost is how much longer a wait can seem to a sleeper than to a spinner.
	wakeUpCost = int64(150 * time.Microsecond)
	// retryAfter is how many promising sleeps it takes to spin again after spinning in vain.
	retryAfter = 32
	// minCrowding is the least time off the CPU that is no mere hiccup of a virtual machine.
	minCrowding = int64(200 * time.Microsecond)
	// After being kept off its CPU, a core rests from spinning. The rest doubles
	// while that keeps happening, so that a mere hiccup costs little.
	minRest = int64(time.Millisecond)
	maxRest = int64(time.Second)
)

// A spinner judges whether spinning pays. It learns from sleeps as well: one
// that work cut short soon enough may have been a hit, which is worth a try.
type spinner struct {
	limit           int64
	score           int
	rest, restUntil int64
}

func (s *spinner) pays(now int64) bool { return s.limit > 0 && s.score > 0 && now >= s.restUntil }

// observe learns from a wait of the given length, which ended with work or with
// a timer, and during which the core spun, slept or did both.
func (s *spinner) observe(wait int64, work, spun, slept bool) {
	reach := s.limit
	if slept && !spun {
		reach += wakeUpCost
	}
	switch {
	case work && wait <= reach:
		s.score = min(s.score+1, maxScore)
	case spun && wait >= s.limit && s.score <= missCost:
		s.score = -retryAfter // the sleeps promised too much
	case s.score > -missCost:
		s.score = max(s.score-missCost, -missCost)
	}
}

// crowded records that another thread took the CPU for long. A sleeper would
// have been woken ahead of that thread; a spinner has to wait its turn.
func (s *spinner) crowded(now int64) {
	if now-s.restUntil > max(s.rest, 10*minRest) {
		s.rest = 0
	}
	s.rest = min(max(2*s.rest, minRest), maxRest)
	s.restUntil = now + s.rest
}

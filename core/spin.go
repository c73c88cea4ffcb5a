package core

import "time"

const (
	// maxScore is how many hits are remembered. A miss cancels two, so a core
	// spins while work arrives in time at least two times in three.
	maxScore = 8
	// After being kept off its CPU, a core rests from spinning. The rest doubles
	// while that keeps happening, so that a mere hiccup costs little.
	minRest = int64(time.Millisecond)
	maxRest = int64(time.Second)
)

// A spinner judges whether spinning pays. It learns from sleeps as well: one
// that work cut short within the limit would have been a hit.
type spinner struct {
	limit           int64
	score           int
	rest, restUntil int64
}

func (s *spinner) pays(now int64) bool { return s.limit > 0 && s.score > 0 && now >= s.restUntil }

func (s *spinner) observe(hit bool) {
	if hit {
		s.score = min(s.score+1, maxScore)
	} else {
		s.score = max(s.score-2, -2)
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

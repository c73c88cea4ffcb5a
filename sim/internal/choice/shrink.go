package choice

import (
	"cmp"
	"slices"
)

// An Outcome is what a run that failed has done.
type Outcome struct {
	Made  []Choice
	Steps int
}

func (o Outcome) simplerThan(other Outcome) bool {
	return cmp.Or(cmp.Compare(len(o.Made), len(other.Made)), cmp.Compare(o.Steps, other.Steps), cmp.Compare(o.size(), other.size())) < 0
}

func (o Outcome) size() (sum float64) {
	for _, c := range o.Made {
		sum += float64(c.Nth) + float64(c.Value)
	}
	return sum
}

// Shrink returns the simplest outcome that it can reach from first. Replay runs
// with the given choices, and reports whether that failed as the first run did.
// The search ends once its runs have taken budget steps. No clock has a say, so
// the result is the same on every machine.
func Shrink(first Outcome, budget int, replay func([]Choice) (Outcome, bool)) Outcome {
	s := &shrinker{best: first, budget: budget, replay: replay, tried: map[string]bool{}}
	for {
		before := s.best
		s.dropKinds()
		s.dropRuns()
		s.simplify()
		if !s.best.simplerThan(before) {
			return s.best
		}
	}
}

type shrinker struct {
	best   Outcome
	budget int
	replay func([]Choice) (Outcome, bool)
	tried  map[string]bool
}

// try reports whether choices have improved on the best.
func (s *shrinker) try(choices []Choice) bool {
	if s.budget <= 0 {
		return false
	}
	text := Format(choices)
	if s.tried[text] {
		return false
	}
	s.tried[text] = true
	outcome, failed := s.replay(choices)
	s.budget -= max(outcome.Steps, 1)
	if !failed || !outcome.simplerThan(s.best) {
		return false
	}
	s.best = outcome
	return true
}

func (s *shrinker) without(drop func(Choice) bool) []Choice {
	return slices.DeleteFunc(slices.Clone(s.best.Made), drop)
}

// dropKinds removes all choices of a kind, and then all about one subject.
func (s *shrinker) dropKinds() {
	var streams []Point
	for _, c := range s.best.Made {
		if stream := (Point{Kind: c.Kind, Subject: c.Subject}); !slices.Contains(streams, stream) {
			streams = append(streams, stream)
		}
	}
	for _, stream := range streams {
		s.try(s.without(func(c Choice) bool { return c.Kind == stream.Kind }))
	}
	for _, stream := range streams {
		s.try(s.without(func(c Choice) bool { return c.Kind == stream.Kind && c.Subject == stream.Subject }))
	}
}

// dropRuns removes ever shorter runs of neighbours, the late ones first: those
// cannot move the decisions before them.
func (s *shrinker) dropRuns() {
	for size := len(s.best.Made); size > 0; size /= 2 {
		for end := len(s.best.Made); end > 0 && s.budget > 0; end = min(end-size, len(s.best.Made)) {
			s.try(slices.Delete(slices.Clone(s.best.Made), max(end-size, 0), end))
		}
	}
}

// few is how many choices may be left for the passes that cost the square of that.
const few = 12

// simplify makes each choice smaller and earlier.
func (s *shrinker) simplify() {
	for i := 0; i < len(s.best.Made) && s.budget > 0; i++ {
		s.lower(i, 1, func(c *Choice) *int { return &c.Value })
		s.lower(i, 0, func(c *Choice) *int { return &c.Nth })
		if len(s.best.Made) <= few {
			s.dropAndAdvance(i)
		}
	}
}

// lower tries smaller numbers, from least upwards, in a field of choice i.
func (s *shrinker) lower(i, least int, field func(*Choice) *int) {
	for n := least; i < len(s.best.Made) && n < *field(&s.best.Made[i]); n += 1 + n/4 {
		choices := slices.Clone(s.best.Made)
		*field(&choices[i]) = n
		if s.try(choices) {
			return
		}
	}
}

// dropAndAdvance removes a choice that may have done no more than use up the
// decisions before another, and has that one made earlier instead.
func (s *shrinker) dropAndAdvance(i int) {
	made := s.best.Made
	for j := i + 1; j < len(made); j++ {
		for by := 1; by <= made[j].Nth; by += 1 + by/4 {
			choices := slices.Clone(made)
			choices[j].Nth -= by
			if s.try(slices.Delete(choices, i, i+1)) {
				return
			}
		}
	}
}

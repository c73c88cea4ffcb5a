// Package choice makes the decisions of a simulated run, records them, and
// searches for the fewest that still make the run fail.
//
// Every decision has a plain outcome, zero: no fault, no delay, first come first
// served. A run is described in full by its departures from that. Each is filed
// under its kind and subject, so that dropping one disturbs few of the others.
package choice

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net/url"
	"strconv"
	"strings"
)

// A Point is one decision: the nth of its kind about its subject.
type Point struct {
	Kind, Subject string
	Nth           int
}

// A Choice is a decision whose outcome was not zero.
type Choice struct {
	Point
	Value int
}

// A Source decides for one run.
type Source struct {
	// Made holds the choices so far, in order.
	Made []Choice

	seed    uint64
	random  *rand.Rand    // nil in a replay
	script  map[Point]int // of a replay
	streams map[Point]*Stream
}

// Seeded returns a Source whose decisions follow from seed.
func Seeded(seed uint64) *Source {
	return &Source{seed: seed, random: rand.New(rand.NewPCG(seed, 1)), streams: map[Point]*Stream{}}
}

// Replay returns a Source that makes the given choices and no others.
func Replay(choices []Choice) *Source {
	s := &Source{script: make(map[Point]int, len(choices)), streams: map[Point]*Stream{}}
	for _, c := range choices {
		s.script[c.Point] = c.Value
	}
	return s
}

// A Stream is the decisions of one kind about one subject.
type Stream struct {
	source *Source
	next   Point
	weight int // of Rarely, in sixteenths
}

// weights vary between seeds how common each kind is. Some kinds hide the faults
// that others would reveal, so runs that leave them out find more.
var weights = [...]int{0, 0, 0, 4, 4, 16, 16, 64}

// Stream returns the stream of a kind and subject.
func (s *Source) Stream(kind, subject string) *Stream {
	first := Point{Kind: kind, Subject: subject}
	if s.streams[first] == nil {
		name := fnv.New64a()
		name.Write([]byte(kind))
		weight := weights[rand.NewPCG(s.seed, name.Sum64()).Uint64()%uint64(len(weights))]
		s.streams[first] = &Stream{source: s, next: first, weight: weight}
	}
	return s.streams[first]
}

// Below returns any of the numbers from 0 to n-1.
func (s *Stream) Below(n int) int {
	if random := s.source.random; random != nil {
		return s.record(random.IntN(n))
	}
	return s.record(min(s.source.script[s.next], n-1))
}

// Rarely returns zero, or a number from 1 to n. Over all seeds, it does the latter
// about once in so many calls.
func (s *Stream) Rarely(once, n int) int {
	switch random := s.source.random; {
	case random == nil:
		return s.record(min(s.source.script[s.next], n))
	case s.weight > 0 && random.IntN(16*once) < min(s.weight, 8*once):
		return s.record(1 + random.IntN(n))
	}
	return s.record(0)
}

func (s *Stream) record(value int) int {
	if value != 0 {
		s.source.Made = append(s.source.Made, Choice{s.next, value})
	}
	s.next.Nth++
	return value
}

// none is the text of an empty list, since an empty variable counts as unset.
const none = "none"

// Format writes choices as one word that a shell leaves alone.
func Format(choices []Choice) string {
	if len(choices) == 0 {
		return none
	}
	words := make([]string, len(choices))
	for i, c := range choices {
		words[i] = fmt.Sprintf("%s/%s/%d/%d", c.Kind, url.QueryEscape(c.Subject), c.Nth, c.Value)
	}
	return strings.Join(words, ",")
}

// Parse undoes Format.
func Parse(text string) ([]Choice, error) {
	var choices []Choice
	if text == none {
		return choices, nil
	}
	for word := range strings.SplitSeq(text, ",") {
		parts := strings.Split(word, "/")
		if len(parts) != 4 {
			return nil, malformed(word)
		}
		subject, subjectErr := url.QueryUnescape(parts[1])
		nth, nthErr := strconv.ParseUint(parts[2], 10, 31)
		value, valueErr := strconv.ParseUint(parts[3], 10, 63)
		if subjectErr != nil || nthErr != nil || valueErr != nil {
			return nil, malformed(word)
		}
		choices = append(choices, Choice{Point{parts[0], subject, int(nth)}, int(value)})
	}
	return choices, nil
}

func malformed(word string) error {
	return fmt.Errorf("%q is not of the form kind/subject/number/value", word)
}

package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// spinThrough plays waits for work of the given lengths in µs, over and over. It
// returns the share of the time that s spun, and of the waits that it slept in.
func spinThrough(s *spinner, wakeUp int64, gaps ...int64) (spun, slept float64) {
	const waits = 10_000
	var total, spinning, sleeps int64
	for i := range waits {
		gap := gaps[i%len(gaps)] * int64(time.Microsecond)
		total += gap
		spins := s.pays(0)
		if spins {
			spinning += min(gap, s.limit)
		}
		sleep := !spins || gap > s.limit
		if sleep {
			sleeps++
			gap += wakeUp * int64(time.Microsecond)
		}
		s.observe(gap, true, spins, sleep)
	}
	return float64(spinning) / float64(total), float64(sleeps) / waits
}

func TestCoreSpinsOnlyForWorkThatComesBackToBack(t *testing.T) {
	s := &spinner{limit: int64(defaultSpin)}
	for _, paced := range [][]int64{{160}, {20, 140}, {80}, {20, 70}} {
		spun, _ := spinThrough(s, 10, paced...)
		assert.Less(t, spun, 0.06, "gaps of %v µs", paced)
		_, slept := spinThrough(s, 40, 15, 25)
		assert.Less(t, slept, 0.01, "back to back, with slow wake-ups")
	}
}

package result

import (
	"math"
	"slices"
)

// MinRounds is the fewest rounds that give a 95% interval for a median: five
// fall on one side of it by chance once in sixteen times.
const MinRounds = 6

// A run that measures on until it likes the result finds differences that are
// not there. So it may look at most MaxLooks times, after numbers of rounds that
// are fixed beforehand, and the looks share the 5% risk of a wrong interval
// equally. That takes MinRoundsToLookAgain rounds at the first.
const (
	MaxLooks             = 4
	MinRoundsToLookAgain = 8
)

// An Estimate is the median of N samples. From [MinRounds] samples on, Low and
// High enclose the true median with at least 95% confidence, whatever the
// distribution; with fewer they are only the extremes.
type Estimate struct {
	Median, Low, High float64
	N                 int
}

// Known reports whether there was any sample.
func (e Estimate) Known() bool { return e.N > 0 }

// Bounded reports whether Low and High are a confidence interval.
func (e Estimate) Bounded() bool { return e.N >= MinRounds }

func estimate(samples []float64) Estimate { return estimateAmong(samples, 1) }

// estimateAmong widens the interval, so that it holds at whichever of so many
// looks the measuring stopped.
func estimateAmong(samples []float64, looks int) Estimate {
	n := len(samples)
	if n == 0 {
		return Estimate{}
	}
	s := slices.Sorted(slices.Values(samples))
	k := trimmable(n, 0.025/float64(max(looks, 1)))
	return Estimate{Median: (s[(n-1)/2] + s[n/2]) / 2, Low: s[k], High: s[n-1-k], N: n}
}

// trimmable returns how many of n sorted samples lie outside the interval at
// each end: the largest k with P(Binomial(n, 1/2) <= k) <= risk, or zero.
func trimmable(n int, risk float64) int {
	logTerm, tail := -float64(n)*math.Ln2, 0.0 // logarithms, as 2^-n underflows
	for k := 0; ; k++ {
		tail += math.Exp(logTerm)
		if tail > risk {
			return max(k-1, 0)
		}
		logTerm += math.Log(float64(n-k) / float64(k+1))
	}
}

// An Outcome says how a contender fared against another.
type Outcome string

// The outcomes.
const (
	Win    Outcome = "win"
	Tie    Outcome = "tie" // the interval spans 1
	Loss   Outcome = "loss"
	TooFew Outcome = "too few rounds"
	Void   Outcome = "void" // either side had errors or a round with nothing to compare
)

// A Ratio compares two contenders round by round, which cancels the drift they
// share. It is a ratio of throughput in a closed loop. In an open loop, where
// throughput is given, it is a ratio of p99, and below 1 is the win.
type Ratio struct {
	Estimate
	Against string
	Outcome Outcome
}

// Decided reports whether the rounds support a win, a tie or a loss.
func (r Ratio) Decided() bool { return r.Outcome == Win || r.Outcome == Tie || r.Outcome == Loss }

// Compare returns the ratio of row to base, which are rows of t.
func (t Table) Compare(row, base *Row) *Ratio {
	pairs := min(len(row.scores), len(base.scores))
	var ratios []float64
	for i := range pairs {
		if row.scores[i] > 0 && base.scores[i] > 0 {
			ratios = append(ratios, row.scores[i]/base.scores[i])
		}
	}
	r := &Ratio{Estimate: estimateAmong(ratios, t.looks), Against: base.Name}
	switch {
	case row.Errors > 0 || base.Errors > 0 || r.N < pairs:
		r.Outcome = Void
	case !r.Bounded():
		r.Outcome = TooFew
	case r.Low <= 1 && 1 <= r.High:
		r.Outcome = Tie
	case (r.Median > 1) != t.OpenLoop():
		r.Outcome = Win
	default:
		r.Outcome = Loss
	}
	return r
}

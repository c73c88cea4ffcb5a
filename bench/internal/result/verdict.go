package result

import "slices"

// Claim is the common belief that each [Verdict] tests.
const Claim = "io_uring gives 30 to 60% more throughput than epoll"

const claimLow, claimHigh = 1.3, 1.6

// A Finding is what the measurements say about the [Claim].
type Finding string

// The findings. The first four describe the interval of one ratio.
const (
	Holds     Finding = "holds"      // starts between 1.3 and 1.6
	Exceeded  Finding = "exceeded"   // wholly above 1.6
	NotMet    Finding = "not met"    // wholly below 1.3
	Undecided Finding = "undecided"  // spans 1.3, or the rounds prove nothing
	Mixed     Finding = "mixed"      // the workload's scenarios disagree
	Untested  Finding = "not tested" // no closed loop ran on both backends
)

// A Verdict tests the [Claim] on one workload.
type Verdict struct {
	Workload Workload
	Finding  Finding
	Trials   []Trial
}

// A Trial is io_uring against epoll in one closed-loop scenario.
type Trial struct {
	Load    Load
	Ratio   Ratio
	Finding Finding
	// LoadLimited says that the load generator may have capped either side.
	LoadLimited bool
}

func (s *Summary) verdicts() []Verdict {
	var all []Verdict
	for _, t := range s.Tables {
		i := slices.IndexFunc(all, func(v Verdict) bool { return v.Workload == t.Workload })
		if i < 0 {
			i, all = len(all), append(all, Verdict{Workload: t.Workload})
		}
		ring, poll := t.complete(ioUring), t.complete(epoll)
		if ring != nil && poll != nil && !t.OpenLoop() {
			ratio := *ring.Ratio // epoll is the baseline whenever it ran
			all[i].Trials = append(all[i].Trials, Trial{t.Load, ratio, judge(ratio), ring.LoadLimited || poll.LoadLimited})
		}
	}
	for i := range all {
		all[i].Finding = overall(all[i].Trials)
	}
	return all
}

func judge(r Ratio) Finding {
	switch {
	case !r.Decided():
		return Undecided
	case r.High < claimLow:
		return NotMet
	case r.Low > claimHigh:
		return Exceeded
	case r.Low >= claimLow:
		return Holds
	}
	return Undecided
}

// overall speaks for a workload only as far as all of its scenarios agree.
func overall(trials []Trial) Finding {
	found := map[Finding]bool{}
	for _, t := range trials {
		found[t.Finding] = true
	}
	if found[NotMet] && (found[Holds] || found[Exceeded]) {
		return Mixed
	}
	for _, f := range []Finding{Undecided, NotMet, Holds, Exceeded} {
		if found[f] {
			return f
		}
	}
	return Untested
}

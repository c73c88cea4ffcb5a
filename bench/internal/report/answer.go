package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/percore/percore/bench/internal/result"
)

// A lead is the few sentences with which a report opens.
type lead struct {
	Headline string   // what to use
	Findings []string // by how much, and how sure that is
	Doubts   []string // why not to believe it
}

// A trial is a verdict with its load.
type trial struct {
	result.Verdict
	result.Load
}

// A contest is the trials of one pair of contenders.
type contest []trial

// groups splits c by key, in order of first appearance.
func groups[K comparable](c contest, key func(trial) K) []contest {
	var all []contest
	index := map[K]int{}
	for _, t := range c {
		i, seen := index[key(t)]
		if !seen {
			i = len(all)
			index[key(t)] = i
			all = append(all, nil)
		}
		all[i] = append(all[i], t)
	}
	return all
}

func answer(s *result.Summary) lead {
	if len(s.Tables) == 0 {
		return lead{}
	}
	var trials contest
	for _, t := range s.Tables {
		for _, v := range t.Verdicts {
			trials = append(trials, trial{v, t.Load})
		}
	}
	a := lead{Doubts: doubts(s.Settings, s.Tables, trials)}
	var backends, own []string
	for _, c := range groups(trials, func(t trial) [2]string { return [2]string{t.Contender, t.Ratio.Against} }) {
		if c[0].Backends {
			backends = append(backends, c.advice())
		} else {
			own = append(own, c.advice())
		}
		a.Findings = append(a.Findings, c.findings()...)
	}
	if len(own) > 1 {
		own = []string{champion(trials.deciding())}
	}
	a.Headline = strings.Join(append(backends, own...), " ")
	if a.Headline == "" {
		a.Headline = noContest(s)
	}
	return a
}

func noContest(s *result.Summary) string {
	if slices.ContainsFunc(s.Skipped, func(skip result.Skip) bool { return skip.Name == "io_uring" }) {
		return "Use epoll here: io_uring does not start, for the reason given under \"skipped\"."
	}
	return "This run did not compare io_uring with epoll."
}

func (c contest) tally() map[result.Finding]int {
	n := map[result.Finding]int{}
	for _, t := range c {
		n[t.Finding]++
	}
	return n
}

// deciding returns the closed loops, since "faster" means throughput, or all of
// c if there is none.
func (c contest) deciding() contest {
	if closed := slices.DeleteFunc(slices.Clone(c), trial.OpenLoop); len(closed) > 0 {
		return closed
	}
	return c
}

// advice sums up a contest in one sentence.
func (c contest) advice() string {
	c = c.deciding()
	first, second, n := c[0].Contender, c[0].Ratio.Against, c.tally()
	wins := n[result.Ahead]
	switch {
	case wins > 0 && n[result.Behind] > 0:
		return fmt.Sprintf("Between %s and %s, it depends on the load.", first, second)
	case n[result.Level] == len(c):
		return fmt.Sprintf("Use either of %s and %s here: they are level.", first, second)
	case n[result.Behind] > 0:
		first, second, wins = second, first, n[result.Behind]
	case wins == 0:
		return fmt.Sprintf("This run cannot say whether %s or %s is faster here.", first, second)
	}
	text := fmt.Sprintf("%s is faster than %s", first, second)
	if c[0].Backends {
		text = fmt.Sprintf("Use %s here: it is faster than %s", first, second)
	}
	if wins < len(c) {
		text += fmt.Sprintf(" under %d of %d loads", wins, len(c))
	}
	return text + "."
}

// champion names the user's contender that won every trial it was in.
func champion(trials contest) string {
	var names []string
	held := map[string]bool{}
	for _, t := range trials {
		if !t.Backends {
			names = append(names, t.Ratio.Against, t.Contender)
			held[t.Contender] = held[t.Contender] || t.Finding != result.Ahead
			held[t.Ratio.Against] = held[t.Ratio.Against] || t.Finding != result.Behind
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool { return held[name] })
	if len(slices.Compact(names)) != 1 {
		return "None of your contenders is surely the fastest throughout."
	}
	return names[0] + " is the fastest of your contenders."
}

// findings has a sentence for each trial or, in a long sweep, for each workload.
func (c contest) findings() (sentences []string) {
	const most = 6
	if len(c) <= most {
		for _, t := range c {
			sentences = append(sentences, t.finding())
		}
		return sentences
	}
	type kind struct {
		result.Workload
		open bool
	}
	for _, group := range groups(c, func(t trial) kind { return kind{t.Workload, t.OpenLoop()} }) {
		sentences = append(sentences, group.span())
	}
	return sentences
}

func measure(l result.Load) string {
	if l.OpenLoop() {
		return "p99 latency"
	}
	return "throughput"
}

// change formats a ratio as a signed percentage.
func change(ratio float64) string {
	if math.Abs(ratio-1) < 0.0095 {
		return fmt.Sprintf("%+.1f%%", 100*(ratio-1))
	}
	return fmt.Sprintf("%+.0f%%", 100*(ratio-1))
}

func (t trial) finding() string {
	r, name := t.Ratio, brief(t.Load)
	sure := fmt.Sprintf("(95%% sure of %s to %s, after %s)", change(r.Low), change(r.High), plural(r.N, "round"))
	switch {
	case r.Outcome == result.TooFew:
		return fmt.Sprintf("%s: comparing %s with %s takes at least %d rounds.", name, t.Contender, r.Against, result.MinRounds)
	case r.Outcome == result.Void:
		return fmt.Sprintf("%s: errors or empty rounds void the comparison of %s with %s.", name, t.Contender, r.Against)
	case t.Finding == result.Level:
		return fmt.Sprintf("%s: %s is level with %s in %s %s.", name, t.Contender, r.Against, measure(t.Load), sure)
	case t.Finding == result.Undecided:
		return fmt.Sprintf("%s: undecided between %s and %s %s.", name, t.Contender, r.Against, sure)
	}
	direction := "higher"
	if r.Median < 1 {
		direction = "lower"
	}
	return fmt.Sprintf("%s: %s has %s %s %s than %s %s.", name, t.Contender, change(r.Median)[1:], direction, measure(t.Load), r.Against, sure)
}

// span sums up the trials of one workload.
func (c contest) span() string {
	if len(c) == 1 {
		return c[0].finding()
	}
	var medians []float64
	for _, t := range c {
		if t.Ratio.Decided() {
			medians = append(medians, t.Ratio.Median)
		}
	}
	n := c.tally()
	text := fmt.Sprintf("%s: against %s, %s is ahead under %d loads, behind under %d and level under %d, with %d undecided",
		c[0].Workload, c[0].Ratio.Against, c[0].Contender, n[result.Ahead], n[result.Behind], n[result.Level], n[result.Undecided]+n[result.Unsure])
	if medians != nil {
		text += fmt.Sprintf("; its %s differs by %s to %s", measure(c[0].Load), change(slices.Min(medians)), change(slices.Max(medians)))
	}
	return text + "."
}

func doubts(set result.Settings, tables []result.Table, trials contest) (all []string) {
	say := func(format string, args ...any) { all = append(all, fmt.Sprintf(format, args...)) }
	var others, stolen float64
	for _, t := range tables {
		others = max(others, t.Others)
		stolen = max(stolen, t.Stolen)
	}
	if others > 0 {
		say("Other processes took up to %s of the benchmark's CPUs. Stop them and run it again before you rely on this.", percent(others))
	}
	if stolen > 0 {
		say("The hypervisor took up to %s of the benchmark's CPUs (steal time). Run it again before you rely on this.", percent(stolen))
	}
	if set.Throttled() {
		say("A CPU quota of %s held back a run that uses %s. Lift it before you rely on this.", round(figure(set.CPUQuota)), plural(len(set.CPUs()), "CPU"))
	}
	if len(set.CPUs()) < len(set.ServerCPUs)+len(set.LoadCPUs) {
		say("The server and the load share a CPU, so each slows the other.")
	}
	var limited []string
	for _, t := range trials {
		if t.LoadLimited && !slices.Contains(limited, string(t.Workload)) {
			limited = append(limited, string(t.Workload))
		}
	}
	if limited != nil {
		say("The load generator may have been the limit in %s, which narrows a gap. Compare CPU time per request there.", strings.Join(limited, ", "))
	}
	return all
}

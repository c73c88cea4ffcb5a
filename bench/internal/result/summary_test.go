package result

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func file(scenarios ...Scenario) *File {
	return &File{
		Settings: Settings{ServerCPUs: []int{0}, LoadCPUs: []int{2, 3}, P99Limit: time.Millisecond},
		Contenders: []Contender{
			{Name: "ring", Backend: "io_uring-full"},
			{Name: "cut", Backend: "io_uring-full", Without: "multishot"},
			{Name: "poll", Backend: "epoll"},
			{Name: "other"},
		},
		Scenarios: scenarios,
	}
}

func scenario(rate int, runs ...Run) Scenario {
	return Scenario{Load: Load{Workload: Echo, Connections: 1, Depth: 1, Cores: 1, Rate: rate}, Runs: runs}
}

// run returns one-second rounds with the given numbers of requests.
func run(name string, requests ...int64) Run {
	r := Run{Contender: name}
	for _, n := range requests {
		r.Rounds = append(r.Rounds, Round{Duration: time.Second, Requests: n})
	}
	return r
}

func steady(name string, requests int64) Run {
	return run(name, slices.Repeat([]int64{requests}, MinRounds)...)
}

func (r Run) with(change func(*Round)) Run {
	for i := range r.Rounds {
		change(&r.Rounds[i])
	}
	return r
}

func taking(t *testing.T, d time.Duration, n int) func(*Round) {
	rec := NewRecorder()
	for range n {
		rec.Record(d)
	}
	h, err := rec.Histogram()
	require.NoError(t, err)
	return func(r *Round) { r.Latency = h }
}

func summarize(t *testing.T, f *File) *Summary {
	s, err := Summarize(f)
	require.NoError(t, err)
	return s
}

func TestIntervalMatchesTheSignTest(t *testing.T) {
	// The rank of the lower bound, from the binomial distribution.
	for n, rank := range map[int]int{6: 1, 8: 1, 9: 2, 12: 3, 20: 6, 100: 40, 2000: 956} {
		var samples []float64
		for i := range n {
			samples = append(samples, float64(n-i))
		}
		assert.Equal(t, Estimate{float64(n+1) / 2, float64(rank), float64(n + 1 - rank), n}, estimate(samples))
	}
}

func TestEqualContendersRarelyDiffer(t *testing.T) {
	const trials = 4000
	rng := rand.New(rand.NewPCG(1, 2))
	for _, rounds := range []int{MinRounds, 9, 17, 30} {
		differ := 0
		for range trials {
			var a, b Row
			for range rounds {
				a.scores, b.scores = append(a.scores, rng.ExpFloat64()), append(b.scores, rng.ExpFloat64())
			}
			if (Table{}).Compare(&a, &b).Outcome != Tie {
				differ++
			}
		}
		assert.InDelta(t, 0.04, float64(differ)/trials, 0.02, "%d rounds", rounds)
	}
}

func TestLookingAgainDoesNotInflateConfidence(t *testing.T) {
	// falseAlarms measures equal contenders on, as a run does, until they seem to differ.
	falseAlarms := func(looks int) float64 {
		const trials = 3000
		rng := rand.New(rand.NewPCG(3, 4))
		alarms := 0
		for range trials {
			var a, b Row
			for look := range MaxLooks {
				for len(a.scores) < 15<<look {
					a.scores, b.scores = append(a.scores, rng.ExpFloat64()), append(b.scores, rng.ExpFloat64())
				}
				if (Table{looks: looks}).Compare(&a, &b).Outcome != Tie {
					alarms++
					break
				}
			}
		}
		return float64(alarms) / trials
	}
	assert.Less(t, falseAlarms(MaxLooks), 0.05)
	assert.Greater(t, falseAlarms(1), 0.08, "plain intervals would not do")
}

func TestOutcomesAndFindings(t *testing.T) {
	drifting := run("poll", 100, 200, 300, 400, 500, 600)
	for name, c := range map[string]struct {
		ring, poll Run
		outcome    Outcome
		finding    Finding
	}{
		"pairing cancels drift": {run("ring", 110, 220, 330, 440, 550, 660), drifting, Win, Ahead},
		"spans 1 widely":        {run("ring", 99, 110, 110, 110, 110, 110), steady("poll", 100), Tie, Undecided},
		"spans 1 closely":       {run("ring", 97, 100, 101, 102, 103, 104), steady("poll", 100), Tie, Level},
		"slower":                {steady("ring", 90), steady("poll", 100), Loss, Behind},
		"five pairs":            {run("ring", 900, 900, 900, 900, 900), steady("poll", 100), TooFew, Unsure},
		"errors":                {steady("ring", 140).with(func(r *Round) { r.Errors = 1 }), steady("poll", 100), Void, Unsure},
		"dead baseline":         {steady("ring", 140), steady("poll", 0), Void, Unsure},
	} {
		s := summarize(t, file(scenario(0, c.ring, c.poll)))
		assert.Equal(t, c.outcome, s.Tables[0].Row("ring").Ratio.Outcome, name)
		assert.Equal(t, c.finding, s.Tables[0].Verdicts[0].Finding, name)
	}
}

func TestAblationsAndOtherProgramsStayOutOfTheVerdict(t *testing.T) {
	s := summarize(t, file(scenario(0, steady("other", 10), steady("cut", 70), steady("ring", 140), steady("poll", 100))))
	assert.Equal(t, "poll", s.Tables[0].Baseline)
	require.Len(t, s.Tables[0].Verdicts, 1)
	assert.Equal(t, 1.4, s.Tables[0].Verdicts[0].Ratio.Median)
	assert.Equal(t, 0.5, s.Tables[0].Row("cut").Ablation.Median)

	s = summarize(t, file(scenario(0, steady("other", 10), steady("ring", 140))))
	assert.Equal(t, "other", s.Tables[0].Baseline)
	assert.Empty(t, s.Tables[0].Verdicts)
}

func TestFurtherRoundsCountForRatiosButNotForRates(t *testing.T) {
	// The machine became ten times faster once "other" had sat down.
	longer := func(name string, n int64) Run {
		return run(name, slices.Concat(slices.Repeat([]int64{n}, 6), slices.Repeat([]int64{10 * n}, 18))...)
	}
	table := summarize(t, file(scenario(0, longer("ring", 120), longer("poll", 100), steady("other", 90)))).Tables[0]
	assert.Equal(t, 120.0, table.Row("ring").Throughput.Median)
	assert.Equal(t, 24, table.Row("ring").Ratio.N)
}

func TestCPUTimeIsDividedByAllRoundsTicks(t *testing.T) {
	r := steady("ring", 1000).with(func(r *Round) { r.ServerCPU, r.ServerKernel = new(time.Second), 150*time.Millisecond })
	r.Rounds[0].ServerUser = 100 * time.Millisecond
	row := summarize(t, file(scenario(0, r))).Tables[0].Rows[0]
	assert.InDelta(t, 1e5, row.UserPerRequest.Median, 1)
	assert.InDelta(t, 9e5, row.KernelPerRequest.Median, 1)
}

func TestStreamsCompareBytesAndOpenLoopsCompareP99(t *testing.T) {
	stream := scenario(0, steady("ring", 1).with(func(r *Round) { r.Bytes = 300 }), steady("poll", 9).with(func(r *Round) { r.Bytes = 100 }))
	stream.Workload = Stream
	open := scenario(10, steady("ring", 10).with(taking(t, 100, 10)), steady("poll", 10).with(taking(t, 400, 10)))
	s := summarize(t, file(stream, open))
	assert.Equal(t, 3.0, s.Tables[0].Row("ring").Ratio.Median)
	assert.Equal(t, Ratio{Estimate{0.25, 0.25, 0.25, MinRounds}, "poll", Win}, *s.Tables[1].Row("ring").Ratio)
	assert.Equal(t, Ahead, s.Tables[1].Verdicts[0].Finding)
}

func TestAStallInOneRoundReachesThePercentiles(t *testing.T) {
	r := steady("ring", 1000).with(taking(t, time.Microsecond, 1000))
	taking(t, 5*time.Hour, 20)(&r.Rounds[3])
	l := summarize(t, file(scenario(0, r))).Tables[0].Rows[0].Latency
	assert.EqualValues(t, 5020, l.Samples)
	assert.Equal(t, time.Microsecond, l.P99)
	assert.InEpsilon(t, time.Hour, l.P999, 0.001)
	assert.Contains(t, l.Curve, Quantile{1000, l.P999})
}

func TestABusyLoadSideIsFlagged(t *testing.T) {
	busy := func(share float64) func(*Round) {
		return func(r *Round) { r.LoadCPU = time.Duration(share * 2e9) }
	}
	s := summarize(t, file(
		scenario(0, steady("ring", 100).with(busy(0.95)), steady("poll", 100).with(busy(0.85))),
		scenario(100, steady("ring", 80).with(busy(1)), steady("poll", 100).with(busy(1))),
	))
	for _, table := range s.Tables {
		assert.True(t, table.Row("ring").LoadLimited)
		assert.False(t, table.Row("poll").LoadLimited)
	}
	assert.True(t, s.Tables[0].Verdicts[0].LoadLimited)

	serving := func(d time.Duration) func(*Round) { return func(r *Round) { r.ServerCPU = &d } }
	f := file(scenario(0, steady("ring", 100).with(busy(1)).with(serving(time.Second)), steady("poll", 100).with(busy(1)).with(serving(time.Second/2))))
	table := summarize(t, f).Tables[0]
	assert.False(t, table.Row("ring").LoadLimited, "the server had no time to spare")
	assert.True(t, table.Row("poll").LoadLimited)
	f.Settings.Spin = time.Millisecond
	assert.True(t, summarize(t, f).Tables[0].Row("ring").LoadLimited, "the server may have been spinning")
}

func TestCapacityEndsAtTheFirstFailure(t *testing.T) {
	fast, slow := taking(t, time.Microsecond, 10), taking(t, time.Second, 10)
	s := summarize(t, file(
		scenario(300, run("ring", 300).with(fast), run("poll", 300).with(fast), run("other", 200).with(fast)),
		scenario(100, run("ring", 100).with(fast), run("poll", 100).with(fast), run("cut", 100).with(fast).with(func(r *Round) { r.Errors = 1 })),
		scenario(200, run("ring", 200).with(fast), run("poll", 200).with(slow), run("other", 200).with(fast)),
	))
	load := scenario(0).Load
	assert.Equal(t, []Capacity{
		{load, "ring", 300, 0, false}, {load, "cut", 0, 100, false}, {load, "poll", 100, 200, false}, {load, "other", 200, 300, false},
	}, s.Capacities)
}

func TestRecordersMergeAndResetWithoutAllocatingToRecord(t *testing.T) {
	a, b := NewRecorder(), NewRecorder()
	assert.Zero(t, testing.AllocsPerRun(10, func() { a.Record(time.Second) }))
	a.Reset()
	a.Record(-1)
	b.Record(7)
	a.Merge(b)
	l := percentiles(a.counts)
	assert.EqualValues(t, 2, l.Samples)
	assert.EqualValues(t, 7, l.Max)
}

package report_test

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/bench/internal/report"
	"github.com/percore/percore/bench/internal/result"
)

// invented returns made-up measurements of contenders that get slower down the list.
func invented(t *testing.T, rounds int, loads ...result.Load) *result.File {
	f := &result.File{
		Machine:  result.Machine{Kernel: "6.12.0", Arch: "amd64", CPUModel: "Invented CPU", CPUs: 2, MemoryBytes: 8 << 30, Go: "go1.26"},
		Settings: result.Settings{LoadBackend: "epoll", ServerCPUs: []int{0}, LoadCPUs: []int{1}, Warmup: time.Second / 10, P99Limit: time.Millisecond},
		Contenders: []result.Contender{
			{Name: "io_uring", Backend: "io_uring-full"},
			{Name: "io_uring without multishot", Backend: "io_uring-full", Without: "multishot"},
			{Name: "epoll", Backend: "epoll"},
			{Name: "go-net"},
		},
		Skipped: []result.Skip{{Name: "haproxy", Reason: "not installed"}},
	}
	rng, rec := rand.New(rand.NewPCG(1, 2)), result.NewRecorder()
	for _, load := range loads {
		s := result.Scenario{Load: load}
		for i, c := range f.Contenders {
			peak := 220e3 * math.Pow(1-0.17*float64(load.Connections)/float64(load.Connections+8), float64(i)) * (1 - 0.7/float64(load.Connections))
			rec.Reset()
			for range 2000 {
				rec.Record(time.Duration(40e3 * math.Exp(rng.ExpFloat64()/3) / max(0.01, 1-float64(load.Rate)/peak)))
			}
			h, err := rec.Histogram()
			require.NoError(t, err)
			run := result.Run{Contender: c.Name}
			for range rounds {
				n := int64(peak * (0.97 + 0.06*rng.Float64()))
				if load.OpenLoop() {
					n = min(n, int64(load.Rate))
				}
				r := result.Round{
					Duration: time.Second, Requests: n, Bytes: n * int64(load.MessageSize), Latency: h,
					LoadCPU: time.Duration(n * 4300), ServerCPU: new(time.Second * 8 / 10), ResidentBytes: new(int64(9+i) << 20),
				}
				if c.Backend != "" {
					r.KernelEntries = new(n/20 + n*int64(i))
				}
				run.Rounds = append(run.Rounds, r)
			}
			s.Runs = append(s.Runs, run)
		}
		f.Scenarios = append(f.Scenarios, s)
	}
	return f
}

func echo(connections, rate int) result.Load {
	return result.Load{Workload: result.Echo, Connections: connections, MessageSize: 128, Depth: 1, Cores: 1, Rate: rate}
}

// outputs renders f in every form, and checks what must hold for any input.
func outputs(t *testing.T, f *result.File) (text, page, svg string) {
	t.Helper()
	s, err := result.Summarize(f)
	require.NoError(t, err)
	var a, b, c bytes.Buffer
	require.NoError(t, report.Text(&a, s))
	require.NoError(t, report.HTML(&b, s))
	require.NoError(t, report.SVG(&c, s, ""))
	text, page, svg = a.String(), b.String(), c.String()
	for line := range strings.SplitSeq(text, "\n") {
		assert.LessOrEqual(t, utf8.RuneCountInString(line), 124, line)
		assert.False(t, strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }), "%q", line)
	}
	assert.NotRegexp(t, `NaN|Inf\b|ZgotmplZ|%!|<script|<img|href=|src=|url\(`, page)
	assert.NotRegexp(t, `NaN|Inf\b|%!`, text)
	require.NoError(t, xml.Unmarshal(c.Bytes(), new(struct{})))
	return text, page, svg
}

func TestSweepsTablesAndVerdictsAreReported(t *testing.T) {
	stream := result.Load{Workload: result.Stream, Connections: 8, MessageSize: 16 << 10, Depth: 1, Cores: 1}
	f := invented(t, 6, echo(1, 0), echo(1000, 0), echo(64, 0), echo(64, 50e3), echo(64, 100e3), echo(64, 150e3), stream)
	text, page, _ := outputs(t, f)
	for _, want := range []string{
		"echo, 64 connections, 128B, 1 core (6 rounds)", "haproxy: not installed", "the load side may be the limit for io_uring (",
		"without multishot: 0.8", "go-net fell behind", "at least 150k/s", "100k/s (failed at 150k/s)", "GB/s", "p99 ratio", "Use io_uring here",
	} {
		assert.Contains(t, text, want)
		assert.Contains(t, page, want)
	}
	for _, id := range []string{"echo-throughput-by-connections", "echo-latency-by-rate", "echo-latency-by-percentile-2", "stream-throughput"} {
		assert.Equal(t, 1, strings.Count(page, `id="`+id+`"`), id)
	}
	assert.NotContains(t, page, "by-message-size", "scenarios of different workloads are no sweep")
}

// rated returns one echo for each list of rates, which are those of io_uring, of
// its ablation, of epoll and of go-net in turn. Rounds differ by 1%.
func rated(t *testing.T, rates ...[4]int64) *result.File {
	var loads []result.Load
	for i := range rates {
		loads = append(loads, echo(64+i, 0))
	}
	f := invented(t, 6, loads...)
	for i, s := range f.Scenarios {
		for j, run := range s.Runs {
			for k := range run.Rounds {
				run.Rounds[k].Requests = rates[i][j] + rates[i][j]/100*int64((k+j/2)%2)
				run.Rounds[k].LoadCPU = 0
			}
		}
	}
	return f
}

func TestReportsOpenWithTheAnswer(t *testing.T) {
	faster, slower, level := [4]int64{1200, 1, 1000, 1}, [4]int64{800, 1, 1000, 1}, [4]int64{1000, 1, 1000, 1}
	noisy := rated(t, faster)
	noisy.Scenarios[0].Runs[0].Rounds[0].Requests = 500
	own := rated(t, [4]int64{1000, 3000, 1000, 2000})
	own.Contenders[1] = result.Contender{Name: own.Contenders[1].Name, Detail: "a {port}"}
	own.Contenders[3].Detail = "b {port}"
	for want, f := range map[string]*result.File{
		"Use io_uring here: it is faster than epoll.":                    rated(t, faster),
		"Use epoll here: it is faster than io_uring under 1 of 2 loads.": rated(t, slower, level),
		"Between io_uring and epoll, it depends on the load.":            rated(t, faster, slower),
		"Use either of io_uring and epoll here: they are level.":         rated(t, level),
		"This run cannot say whether io_uring or epoll is faster here.":  noisy,
	} {
		text, page, _ := outputs(t, f)
		assert.True(t, strings.HasPrefix(text, want+"\n"), text)
		assert.Contains(t, page, want)
		assert.NotContains(t, text, "Warning")
	}
	text, _, _ := outputs(t, rated(t, faster))
	assert.Contains(t, text, "echo: io_uring has 20% higher throughput than epoll (95% sure of +19% to +21%, after 6 rounds).")
	text, _, _ = outputs(t, own)
	assert.Contains(t, text, "io_uring without multishot is faster than go-net.")
}

func TestADisturbedRunSaysSo(t *testing.T) {
	f := rated(t, [4]int64{1200, 1, 1000, 1})
	f.Scenarios[0].Disturbance = &result.Disturbance{Available: 100, Others: 2, Stolen: 1}
	f.Settings.CPUQuota = 2
	text, _, _ := outputs(t, f)
	assert.NotContains(t, text, "Warning")

	f.Scenarios[0].Disturbance = &result.Disturbance{Available: 100, Others: 30, Stolen: 20}
	f.Settings.CPUQuota = 1.5
	text, page, _ := outputs(t, f)
	for _, want := range []string{"Other processes took up to 30%", "hypervisor took up to 20%", "quota of 1.5 held back"} {
		assert.Contains(t, text, want)
		assert.Contains(t, page, want)
	}
}

func TestMarkdownComparesEitherWayAndKeepsNamesAsText(t *testing.T) {
	f := rated(t, [4]int64{2000, 1000, 1000, 4000})
	f.Contenders[3].Name, f.Scenarios[0].Runs[3].Contender = "a|<b>", "a|<b>"
	s, err := result.Summarize(f)
	require.NoError(t, err)
	table, err := report.Ratios("epoll", s)
	require.NoError(t, err)
	assert.Equal(t, "| Load | epoll | io_uring | io_uring without multishot | a\\|&lt;b> |\n|---|---|---|---|---|\n"+
		"| echo | 1.00k/s | **2.00** [1.98-2.02] | 1.00 [0.99-1.01] | **4.00** [4.00-4.00] |\n", table)
	table, err = report.Leads("io_uring", s)
	require.NoError(t, err)
	assert.Contains(t, table, "| **2.00** [1.98-2.02] | 0.50 [0.50-0.51] |")
}

func TestBarsAreProportionalToThroughput(t *testing.T) {
	f := invented(t, 1, echo(64, 0))
	for i, run := range f.Scenarios[0].Runs {
		run.Rounds[0].Requests = 8000 >> i
	}
	text, _, svg := outputs(t, f)
	var chart struct {
		Rects []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"rect"`
	}
	require.NoError(t, xml.Unmarshal([]byte(svg), &chart))
	bars := chart.Rects[1:] // after the background
	require.Len(t, bars, 4)
	for i, bar := range bars {
		assert.InDelta(t, bars[0].Width/float64(int(1)<<i), bar.Width, 0.1)
	}
	assert.Contains(t, text, "4.00x too few rounds")
	assert.NotContains(t, text, " win")
}

func TestUserTextStaysText(t *testing.T) {
	name := "<script>\"&\x1b[2J\n\u202e\xff" + strings.Repeat("long", 60)
	f := invented(t, 1, echo(64, 1000))
	f.Contenders[1] = result.Contender{Name: name, Backend: "io_uring", Without: name, Detail: name}
	f.Scenarios[0].Runs[1].Contender = name
	f.Skipped = []result.Skip{{Name: name, Reason: name}}
	f.Machine.Kernel, f.Settings.LoadBackend = name, name
	text, page, svg := outputs(t, f)
	assert.Contains(t, text, `<script>"&\x1b[2J\n\u202e`)
	for _, markup := range []string{page, svg} {
		assert.Contains(t, markup, `&lt;script&gt;&#34;&amp;\x1b[2J\n\u202e`)
		assert.NotContains(t, markup, "\x1b")
	}
}

func TestDeadContendersStillGetAReport(t *testing.T) {
	f := invented(t, 1, echo(1, 0), echo(2, 0), echo(1, 10), echo(1, 20))
	for _, s := range f.Scenarios {
		for _, run := range s.Runs {
			run.Rounds[0] = result.Round{Duration: time.Second, Errors: 3}
		}
	}
	text, page, _ := outputs(t, f)
	assert.Contains(t, text, "epoll had 3 errors")
	assert.Regexp(t, `io_uring +0/s +void( +-){9} +3\n`, text)
	assert.NotContains(t, page, "by-percentile")
}

func TestManyContendersAreToldApart(t *testing.T) {
	f := invented(t, 1, echo(1, 0), echo(2, 0))
	for i := range 8 {
		f.Contenders = append(f.Contenders, result.Contender{Name: strconv.Itoa(i)})
		s := &f.Scenarios[0]
		s.Runs = append(s.Runs, result.Run{Contender: strconv.Itoa(i), Rounds: s.Runs[0].Rounds})
	}
	_, _, svg := outputs(t, f)
	pens := map[string]bool{}
	for line := range strings.Lines(svg) {
		if _, style, _ := strings.Cut(line, "stroke="); strings.Contains(style, `stroke-width="3"`) {
			pens[style] = true
		}
	}
	assert.Len(t, pens, len(f.Contenders))
}

func TestUnknownChartListsTheKnownOnes(t *testing.T) {
	s, err := result.Summarize(invented(t, 1, echo(1, 0)))
	require.NoError(t, err)
	assert.ErrorContains(t, report.SVG(io.Discard, s, "pie"), "echo-throughput, echo-latency-by-percentile")
	var b strings.Builder
	require.NoError(t, report.SVG(&b, s, "echo-latency-by-percentile"))
	assert.Contains(t, b.String(), ">p99.9<")
}

func ExampleText() {
	s, err := result.Summarize(&result.File{
		Started:  time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
		Machine:  result.Machine{Kernel: "6.12.0", Arch: "arm64", CPUs: 2, MemoryBytes: 4 << 30, Go: "go1.26.0", Percore: "v1.0.0"},
		Settings: result.Settings{LoadBackend: "epoll", ServerCPUs: []int{0}, LoadCPUs: []int{1}, Warmup: time.Second},
		Skipped:  []result.Skip{{Name: "nginx", Reason: "not installed"}},
	})
	if err == nil {
		err = report.Text(os.Stdout, s)
	}
	if err != nil {
		fmt.Println(err)
	}
	// Output:
	// started:   2026-01-02 03:04:05 UTC
	// machine:   arm64, 2 CPUs, 4.00GiB of memory
	// software:  Linux 6.12.0 arm64, go1.26.0, percore v1.0.0
	// settings:  server on CPUs [0], load on CPUs [1] with epoll, spin off, warm-up 1s
	// skipped:   nginx: not installed
	//
	// Nothing was measured.
}

package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/percore/percore/bench/internal/result"
)

// This file chooses what the charts show; layout.go places it.

// A pen tells a contender from the others, the same way in every chart.
type pen struct{ Name, Color, Dash string }

var (
	palette = []string{"#0b6fc2", "#e06c00", "#12926b", "#b8479b", "#6b7280", "#b08d00", "#4fb0e5", "#c8372d"}
	dashes  = []string{"none", "7 4", "2 4"}
)

func penFor(s *result.Summary, name string) pen {
	i := slices.IndexFunc(s.Contenders, func(c result.Contender) bool { return c.Name == name })
	return pen{plain(name), palette[i%len(palette)], dashes[i/len(palette)%len(dashes)]}
}

// A sample is a point in a chart's own units. If high > low it has an interval.
type sample struct{ x, y, low, high float64 }

func sampleOf(x float64, e result.Estimate) sample {
	if !e.Bounded() {
		return sample{x: x, y: e.Median}
	}
	return sample{x, e.Median, e.Low, e.High}
}

type series struct {
	pen
	samples []sample
}

// charts holds the drawings of a summary.
type charts struct {
	sweeps       []*drawing
	bars, curves []*drawing // by table; a curve is nil if there are no latencies
	all          []*drawing
}

func draw(s *result.Summary) charts {
	var c charts
	used := map[string]int{}
	name := func(d *drawing, w result.Workload) *drawing {
		if d != nil {
			d.Name = string(w) + "-" + strings.ReplaceAll(strings.ToLower(d.Title), " ", "-")
			used[d.Name]++
			if used[d.Name] > 1 {
				d.Name += fmt.Sprint("-", used[d.Name])
			}
			c.all = append(c.all, d)
		}
		return d
	}
	for _, sw := range sweeps(s.Tables) {
		if d := name(sweepChart(s, sw), sw.rest.Workload); d != nil {
			c.sweeps = append(c.sweeps, d)
		}
	}
	for _, t := range s.Tables {
		c.bars = append(c.bars, name(barChart(s, t), t.Workload))
		c.curves = append(c.curves, name(curveChart(s, t), t.Workload))
	}
	return c
}

func sweepChart(s *result.Summary, sw sweep) *drawing {
	open := sw.tables[0].OpenLoop()
	var lines []series
	for _, c := range s.Contenders {
		line := series{pen: penFor(s, c.Name)}
		for _, t := range sw.tables {
			switch r := t.Row(c.Name); {
			case r == nil:
			case !open:
				line.samples = append(line.samples, sampleOf(sw.value(t), r.Throughput))
			case r.Latency.Samples > 0:
				line.samples = append(line.samples, sample{x: sw.value(t), y: float64(r.Latency.P99)})
			}
		}
		lines = append(lines, line)
	}
	var values []float64
	for _, t := range sw.tables {
		values = append(values, sw.value(t))
	}
	x := sweptAxis(values, sw.tick)
	if !open {
		return newDrawing("Throughput by "+sw.name, describe(sw.rest)+"; higher is better").
			plot(lines, x, linearAxis(lines, throughputFormat(sw.rest.Workload)), true)
	}
	y := latencyAxis(lines)
	d := newDrawing("Latency by rate", describe(sw.rest)+"; p99, lower is better").plot(lines, x, y, true)
	if limit := float64(s.Settings.P99Limit); d != nil && y.low <= limit && limit <= y.high {
		d.markLevel(y.position(limit), "limit "+duration(s.Settings.P99Limit))
	}
	return d
}

func curveChart(s *result.Summary, t result.Table) *drawing {
	var lines []series
	x := axis{low: 2, high: 100, log: true, ticks: []float64{2}, format: percentile}
	for _, r := range t.Rows {
		line := series{pen: penFor(s, r.Name)}
		for _, q := range r.Latency.Curve {
			line.samples = append(line.samples, sample{x: q.OneIn, y: float64(q.Latency)})
			x.high = max(x.high, q.OneIn)
		}
		lines = append(lines, line)
	}
	for oneIn := 10.0; oneIn <= x.high; oneIn *= 10 {
		x.ticks = append(x.ticks, oneIn)
	}
	return newDrawing("Latency by percentile", describe(t.Load)+"; lower is better").plot(lines, x, latencyAxis(lines), false)
}

// percentile names the percentile that one request in oneIn exceeds.
func percentile(oneIn float64) string {
	decimals := max(0, int(math.Round(math.Log10(oneIn)))-2)
	return "p" + strconv.FormatFloat(100-100/oneIn, 'f', decimals, 64)
}

// barChart shows what the table's ratio compares: throughput, or else p99.
func barChart(s *result.Summary, t result.Table) *drawing {
	var bars []series
	for _, r := range t.Rows {
		value := sampleOf(0, r.Throughput)
		if t.OpenLoop() {
			value = sample{y: float64(r.Latency.P99)}
		}
		if !t.OpenLoop() || r.Latency.Samples > 0 {
			bars = append(bars, series{penFor(s, r.Name), []sample{value}})
		}
	}
	if t.OpenLoop() {
		return newDrawing("p99 latency", describe(t.Load)+"; lower is better").bars(bars, nanos)
	}
	return newDrawing("Throughput", describe(t.Load)+"; higher is better").bars(bars, throughputFormat(t.Workload))
}

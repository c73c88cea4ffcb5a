package report

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/percore/percore/bench/internal/result"
)

// This file words a summary once, for both the terminal and the page.

const legend = "Figures are medians of rounds; percentiles come from all rounds merged. Ratios are paired by round, " +
	"with a 95% interval, and a tie is an interval that spans 1. CPU time, its user and kernel parts, and kernel entries are the server's, per request."

type fact struct{ Label, Text string }

func facts(s *result.Summary) []fact {
	m, set := s.Machine, s.Settings
	machine := fmt.Sprintf("%s, %s, %s of memory", cmp.Or(m.CPUModel, m.Arch), plural(m.CPUs, "CPU"), size(float64(m.MemoryBytes)))
	if m.Governor != "" {
		machine += ", governor " + m.Governor
	}
	server, spin := "server elsewhere", "spin off"
	if len(set.ServerCPUs) > 0 {
		server = fmt.Sprint("server on CPUs ", set.ServerCPUs)
	}
	if set.Spin > 0 {
		spin = "spin " + duration(set.Spin)
	}
	all := []fact{
		{"started", s.Started.UTC().Format(time.DateTime + " MST")},
		{"machine", machine},
		{"software", fmt.Sprintf("Linux %s %s, %s, percore %s", m.Kernel, m.Arch, m.Go, cmp.Or(m.Percore, "of unknown version"))},
		{"settings", fmt.Sprintf("%s, load on CPUs %v with %s, %s, warm-up %s", server, set.LoadCPUs, set.LoadBackend, spin, duration(set.Warmup))},
	}
	for _, c := range s.Contenders {
		if c.Detail != "" {
			all = append(all, fact{"contender", c.Name + ": " + c.Detail})
		}
	}
	for _, skip := range s.Skipped {
		all = append(all, fact{"skipped", skip.Name + ": " + skip.Reason})
	}
	if set.Spin > 0 {
		all = append(all, fact{"warning", "spinning counts as CPU time, so compare CPU per request only with spin off"})
	}
	return all
}

func heading(t result.Table) string {
	fewest, most := t.Rows[0].Rounds, 0
	for _, r := range t.Rows {
		fewest, most = min(fewest, r.Rounds), max(most, r.Rounds)
	}
	rounds := plural(most, "round")
	if fewest < most {
		rounds = fmt.Sprint(fewest, " to ", rounds)
	}
	return fmt.Sprintf("%s (%s)", describe(t.Load), rounds)
}

const ratioColumn = 1

// columns names the cells that follow a contender's name.
func columns(t result.Table) []string {
	compared := "ratio [95%]"
	if t.OpenLoop() {
		compared = "p99 ratio [95%]"
	}
	return []string{"throughput", compared, "p50", "p99", "p99.9", "max", "CPU/req", "user", "kernel", "entries", "RSS", "errors"}
}

func cells(t result.Table, r result.Row) []string {
	latency := func(d time.Duration) string {
		if r.Latency.Samples == 0 {
			return unknown
		}
		return nanos(float64(d))
	}
	entries := func(v float64) string {
		if v < 0.9995 { // batching takes io_uring far below one
			return fmt.Sprintf("%.3f", v)
		}
		return figure(v)
	}
	return []string{
		median(r.Throughput, throughputFormat(t.Workload)), ratio(r.Ratio),
		latency(r.Latency.P50), latency(r.Latency.P99), latency(r.Latency.P999), latency(r.Latency.Max),
		median(r.CPUPerRequest, nanos), median(r.UserPerRequest, nanos), median(r.KernelPerRequest, nanos),
		median(r.EntriesPerRequest, entries), median(r.ResidentBytes, size),
		count(float64(r.Errors)),
	}
}

// notes returns the ablations and warnings that go under a table.
func notes(t result.Table) []fact {
	var all []fact
	var limited []string
	warn := func(format string, args ...any) { all = append(all, fact{"warning", fmt.Sprintf(format, args...)}) }
	for _, r := range t.Rows {
		if r.Ablation != nil {
			all = append(all, fact{"feature", fmt.Sprintf("without %s: %s against %s", r.Without, ratio(r.Ablation), r.Ablation.Against)})
		}
		if r.Errors > 0 {
			warn("%s had %s, which voids its comparisons", r.Name, plural(int(r.Errors), "error"))
		} else if r.Throughput.Median == 0 {
			warn("%s completed nothing in most rounds", r.Name)
		}
		if r.FellBehind {
			warn("%s fell behind the offered rate", r.Name)
		}
		if r.LoadLimited {
			limited = append(limited, fmt.Sprintf("%s (load %s busy, server %s)", r.Name, percent(r.LoadBusy.Median), median(r.ServerBusy, percent)))
		}
	}
	if t.Others > 0 {
		warn("other processes took %s of the benchmark's CPUs", percent(t.Others))
	}
	if t.Stolen > 0 {
		warn("the hypervisor took %s of the benchmark's CPUs (steal time)", percent(t.Stolen))
	}
	if limited != nil {
		warn("the load side may be the limit for %s", strings.Join(limited, ", "))
	}
	return all
}

func capacity(c result.Capacity) string {
	rate, failed := requestRate(float64(c.Rate)), requestRate(float64(c.FailedAt))
	text := fmt.Sprintf("%s (failed at %s)", round(rate), round(failed))
	switch {
	case c.FailedAt == 0:
		text = fmt.Sprintf("at least %s (the highest rate tried)", round(rate))
	case c.Rate == 0:
		text = fmt.Sprintf("none (failed at %s, the lowest rate tried)", round(failed))
	}
	if c.LoadLimited {
		text += "; the load side may be the limit"
	}
	return text
}

// A ladder is the contenders' capacities under one load.
type ladder struct {
	Title, Load string
	Rates       []fact
}

func ladders(s *result.Summary) []ladder {
	var all []ladder
	for i, c := range s.Capacities {
		if i == 0 || c.Load != s.Capacities[i-1].Load {
			all = append(all, ladder{Title: fmt.Sprintf("Highest rate with p99 within %s", duration(s.Settings.P99Limit)), Load: describe(c.Load)})
		}
		last := &all[len(all)-1]
		last.Rates = append(last.Rates, fact{c.Contender, capacity(c)})
	}
	return all
}

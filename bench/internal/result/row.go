package result

import (
	"math"
	"time"

	hdr "github.com/HdrHistogram/hdrhistogram-go"
)

const (
	// saturated is the share of its CPUs from which a side has no time to spare.
	saturated = 0.9
	// keptUp is the share of an open loop's rate that must be answered.
	keptUp = 0.95
	// enoughTicks is the least CPU time whose sampled parts mean anything.
	enoughTicks = 200 * time.Millisecond
)

// A Row is what one contender's rounds show in one scenario.
type Row struct {
	Contender
	Rounds int
	// Throughput is in bytes per second for a bulk workload, otherwise in
	// requests per second.
	Throughput Estimate
	// Ratio is against the table's baseline, and nil for the baseline itself.
	Ratio *Ratio
	// Ablation is against the same backend with all its features. It is nil
	// unless a feature was turned off.
	Ablation *Ratio
	Latency  Latency

	CPUPerRequest Estimate // nanoseconds
	// UserPerRequest and KernelPerRequest divide CPUPerRequest. They have no interval.
	UserPerRequest, KernelPerRequest Estimate
	EntriesPerRequest                Estimate
	ResidentBytes                    Estimate
	Errors                           int64

	// LoadBusy and ServerBusy are the shares of each side's CPUs in use.
	LoadBusy, ServerBusy Estimate
	// LoadLimited warns that the load generator may have set the pace.
	LoadLimited bool
	// FellBehind warns that an open loop's rate was not sustained.
	FellBehind bool

	scores []float64 // by round, the quantity that a Ratio compares
}

// Latency holds percentiles of all rounds' histograms merged, never an average
// of percentiles, which would hide a stall confined to one round.
type Latency struct {
	Samples             int64
	P50, P99, P999, Max time.Duration
	// Curve runs from the median as far into the tail as the samples reach.
	Curve []Quantile
}

// A Quantile says that one request in OneIn took longer than Latency.
type Quantile struct {
	OneIn   float64
	Latency time.Duration
}

// newRow takes its figures from the first rounds, which every contender shared,
// since a machine's speed drifts. Later ones count for ratios and errors.
func newRow(c Contender, rounds []Round, shared int, load Load, settings Settings) (Row, error) {
	row := Row{Contender: c, Rounds: len(rounds)}
	merged := NewRecorder().counts
	var throughput, rate, cpu, entries, resident, loadBusy, serverBusy []float64
	var user, kernel float64
	for i, r := range rounds {
		var p99 float64
		if r.Latency != "" {
			h, err := r.Latency.decode()
			if err != nil {
				return Row{}, err
			}
			if i < shared {
				merged.Merge(h)
			}
			p99 = float64(h.ValueAtPercentile(99))
		}
		seconds, requests := r.Duration.Seconds(), float64(r.Requests)
		done := requests / seconds
		if load.Workload.Bulk() {
			done = float64(r.Bytes) / seconds
		}
		score := done
		if load.OpenLoop() {
			score = p99
		}
		row.scores = append(row.scores, score)
		row.Errors += min(r.Errors, math.MaxInt64-row.Errors)
		if i >= shared {
			continue
		}

		rate = append(rate, requests/seconds)
		throughput = append(throughput, done)
		user += float64(r.ServerUser)
		kernel += float64(r.ServerKernel)
		cpu = appendShare(cpu, r.ServerCPU, requests)
		entries = appendShare(entries, r.KernelEntries, requests)
		resident = appendShare(resident, r.ResidentBytes, 1)
		serverBusy = appendShare(serverBusy, r.ServerCPU, float64(r.Duration)*float64(load.Cores))
		loadBusy = appendShare(loadBusy, &r.LoadCPU, float64(r.Duration)*float64(len(settings.LoadCPUs)))
	}
	row.Throughput, row.Latency = estimate(throughput), percentiles(merged)
	row.CPUPerRequest, row.EntriesPerRequest, row.ResidentBytes = estimate(cpu), estimate(entries), estimate(resident)
	row.LoadBusy, row.ServerBusy = estimate(loadBusy), estimate(serverBusy)
	row.FellBehind = estimate(rate).Median < keptUp*float64(load.Rate)
	if total := row.CPUPerRequest; user+kernel >= float64(enoughTicks) {
		row.UserPerRequest = Estimate{Median: total.Median * user / (user + kernel), N: min(total.N, 1)}
		row.KernelPerRequest = Estimate{Median: total.Median * kernel / (user + kernel), N: min(total.N, 1)}
	}
	// A generator fills spare time with smaller batches, so being busy does not make
	// it the limit: the server must also have been left waiting. One that spins
	// never seems to wait. An open loop has no limit unless its schedule slipped.
	serverIsFull := row.ServerBusy.Median >= saturated && settings.Spin == 0
	row.LoadLimited = row.LoadBusy.Median >= saturated && !serverIsFull && (!load.OpenLoop() || row.FellBehind)
	return row, nil
}

// appendShare appends total/divisor, if that is known.
func appendShare[T ~int64](samples []float64, total *T, divisor float64) []float64 {
	if total == nil || divisor == 0 {
		return samples
	}
	return append(samples, float64(*total)/divisor)
}

func percentiles(h *hdr.Histogram) Latency {
	if h.TotalCount() == 0 {
		return Latency{}
	}
	at := func(p float64) time.Duration { return time.Duration(h.ValueAtPercentile(p)) }
	l := Latency{Samples: h.TotalCount(), P50: at(50), P99: at(99), P999: at(99.9), Max: time.Duration(h.Max())}
	const stepsPerDecade = 6
	for step, oneIn := 2.0, 2.0; oneIn <= float64(l.Samples); step++ {
		l.Curve = append(l.Curve, Quantile{oneIn, at(100 - 100/oneIn)})
		oneIn = math.Pow(10, step/stepsPerDecade)
	}
	return l
}

package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/snapshot"
)

// NewCollector returns a collector of rt's statistics, under names that begin
// with percore_. A scrape does not disturb the cores. To register several
// runtimes, tell them apart with [prometheus.WrapRegistererWith].
func NewCollector(rt *core.Runtime) prometheus.Collector { return collector{rt} }

type collector struct{ runtime *core.Runtime }

// A family is a metric that is read from a T.
type family[T any] struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	read func(T) float64
}

// A table is the families that share a source and their labels.
type table[T any] []family[T]

func (t table[T]) describe(ch chan<- *prometheus.Desc) {
	for _, f := range t {
		ch <- f.desc
	}
}

func (t table[T]) collect(ch chan<- prometheus.Metric, source T, labels ...string) {
	for _, f := range t {
		ch <- prometheus.MustNewConstMetric(f.desc, f.kind, f.read(source), labels...)
	}
}

func desc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("percore_"+name, help, labels, nil)
}

const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue

var (
	backendInfo = desc("backend_info", "The kernel interface in use. Always 1.", "backend")
	coreWakes   = desc("core_wakes_total", "Times that a task was made runnable, by what woke it.", "core", "source")
	wakeSources = []core.WakeSource{core.WokenByTask, core.WokenByIO, core.WokenByTimer, core.WokenRemotely}
)

var runtimeMetrics = table[core.Stats]{
	{desc("cores", "Cores of the runtime."), gauge,
		func(s core.Stats) float64 { return float64(len(s.Cores)) }},
	{desc("blocking_jobs_running", "Jobs that the blocking pool is running."), gauge,
		func(s core.Stats) float64 { return float64(s.BlockingRunning) }},
	{desc("blocking_jobs_queued", "Jobs waiting for a place in the blocking pool."), gauge,
		func(s core.Stats) float64 { return float64(s.BlockingQueued) }},
}

var coreMetrics = table[core.CoreStats]{
	{desc("core_tasks", "Tasks that are alive.", "core"), gauge,
		func(s core.CoreStats) float64 { return float64(s.Tasks) }},
	{desc("core_runnable_tasks", "Tasks waiting for a poll.", "core"), gauge,
		func(s core.CoreStats) float64 { return float64(s.Runnable) }},
	{desc("core_open_descriptors", "Open sockets and files.", "core"), gauge,
		func(s core.CoreStats) float64 { return float64(s.Descriptors) }},
	{desc("core_buffers_in_use", "Receive buffers that hold data or are lent to the kernel.", "core"), gauge,
		func(s core.CoreStats) float64 { return float64(s.BuffersInUse) }},
	{desc("core_buffers_idle", "Receive buffers kept for reuse.", "core"), gauge,
		func(s core.CoreStats) float64 { return float64(s.BuffersIdle) }},
	{desc("core_tasks_spawned_total", "Tasks started.", "core"), counter,
		func(s core.CoreStats) float64 { return float64(s.Spawned) }},
	{desc("core_polls_total", "Polls of tasks.", "core"), counter,
		func(s core.CoreStats) float64 { return float64(s.Polls) }},
	{desc("core_turns_total", "Turns of the event loop.", "core"), counter,
		func(s core.CoreStats) float64 { return float64(s.Turns) }},
	{desc("core_sleeps_total", "Waits in the kernel for work.", "core"), counter,
		func(s core.CoreStats) float64 { return float64(s.Sleeps) }},
	{desc("core_stalls_total", "Polls that outlasted the stall threshold.", "core"), counter,
		func(s core.CoreStats) float64 { return float64(s.Stalls) }},
	{desc("core_kernel_entries_total", "System calls on the data path.", "core"), counter,
		func(s core.CoreStats) float64 { return float64(s.KernelEntries) }},
	{desc("core_operations_total", "Requests made of the kernel.", "core"), counter,
		func(s core.CoreStats) float64 { return float64(s.Operations) }},
	{desc("core_busy_seconds_total", "Time spent neither asleep nor spinning.", "core"), counter,
		func(s core.CoreStats) float64 { return s.Busy.Seconds() }},
	{desc("core_blocked_seconds_total", "Busy time in which a task kept the core off its CPU.", "core"), counter,
		func(s core.CoreStats) float64 { return s.Blocked.Seconds() }},
	{desc("core_spinning_seconds_total", "Time spent polling for work before a sleep.", "core"), counter,
		func(s core.CoreStats) float64 { return s.Spinning.Seconds() }},
}

var queueMetrics = table[snapshot.Queue]{
	{desc("queue_tasks", "Tasks that are alive in the queue.", "core", "queue"), gauge,
		func(q snapshot.Queue) float64 { return float64(q.Tasks) }},
	{desc("queue_shares", "The queue's weight on its core.", "core", "queue"), gauge,
		func(q snapshot.Queue) float64 { return float64(q.Shares) }},
	{desc("queue_polls_total", "Polls of the queue's tasks.", "core", "queue"), counter,
		func(q snapshot.Queue) float64 { return float64(q.Polls) }},
	{desc("queue_busy_seconds_total", "Time spent in the queue's tasks while its core had several queues.", "core", "queue"), counter,
		func(q snapshot.Queue) float64 { return q.Busy.Seconds() }},
}

func (collector) Describe(ch chan<- *prometheus.Desc) {
	ch <- backendInfo
	ch <- coreWakes
	runtimeMetrics.describe(ch)
	coreMetrics.describe(ch)
	queueMetrics.describe(ch)
}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	stats := c.runtime.Stats()
	ch <- prometheus.MustNewConstMetric(backendInfo, gauge, 1, string(c.runtime.Backend().Name))
	runtimeMetrics.collect(ch, stats)
	for i, s := range stats.Cores {
		index := strconv.Itoa(i)
		coreMetrics.collect(ch, s, index)
		for _, source := range wakeSources {
			ch <- prometheus.MustNewConstMetric(coreWakes, counter, float64(s.Wakes(source)), index, source.String())
		}
		for _, q := range queuesByName(i, s.Queues) {
			queueMetrics.collect(ch, q, index, q.Name)
		}
	}
}

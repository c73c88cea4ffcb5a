// Package result defines the file in which percore bench stores its raw
// measurements, and derives every statistic from them.
//
// A [File] holds only what was observed. Medians, ratios, percentiles,
// warnings and verdicts come from [Summarize], so an old file benefits from a
// better analysis. docs/bench-format.md describes the format.
package result

import (
	"fmt"
	"slices"
	"time"
)

// A File is one run of the benchmark.
type File struct {
	Started    time.Time   `json:"started"`
	Machine    Machine     `json:"machine"`
	Settings   Settings    `json:"settings"`
	Contenders []Contender `json:"contenders"`
	Skipped    []Skip      `json:"skipped,omitempty"`
	Scenarios  []Scenario  `json:"scenarios"`

	readAs int // the format version that it was read in, if it was
}

// Settings are the conditions that all contenders share.
type Settings struct {
	// Spin is how long a core polls before it sleeps, on every backend.
	Spin        time.Duration `json:"spin_ns"`
	Warmup      time.Duration `json:"warmup_ns"`
	LoadBackend string        `json:"load_backend"`
	// ServerCPUs is empty when the server ran on another machine.
	ServerCPUs []int `json:"server_cpus,omitempty"`
	// LoadCPUs are the CPUs that the load generator was able to keep busy.
	LoadCPUs []int `json:"load_cpus"`
	// P99Limit, if set, asks for the highest rate that keeps p99 within it.
	P99Limit time.Duration `json:"p99_limit_ns,omitempty"`
	// Looks is how many times, at most, the run was to judge a scenario and decide
	// whether to measure on. Zero means once.
	Looks int `json:"looks,omitempty"`
	// CPUQuota is the cgroup's limit in CPUs, or zero if there was none.
	CPUQuota float64 `json:"cpu_quota,omitempty"`
}

// A Contender is one server under test.
type Contender struct {
	// Name is unique in the file. It may be any text.
	Name string `json:"name"`
	// Backend is the percore backend that served: "epoll", or a name that
	// starts with "io_uring". It is empty for any other program, whatever
	// that uses inside, because the verdicts compare only like with like.
	Backend string `json:"backend,omitempty"`
	// Without names the feature that was turned off, if any.
	Without string `json:"without,omitempty"`
	// Detail is free text, such as a version or a command line.
	Detail string `json:"detail,omitempty"`
}

// A Skip is a contender that could not be measured.
type Skip struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// A Workload is a kind of traffic.
type Workload string

// The workloads.
const (
	Echo   Workload = "echo"
	Proxy  Workload = "proxy"
	Stream Workload = "stream"
	Churn  Workload = "churn"
	UDP    Workload = "udp"
	TLS    Workload = "tls"
	FileIO Workload = "file"

	HTTP      Workload = "http"
	HTTPProxy Workload = "http-proxy"
)

// Check returns an error unless w is one of the workloads.
func (w Workload) Check() error {
	if !slices.Contains([]Workload{Echo, Proxy, Stream, Churn, UDP, TLS, FileIO, HTTP, HTTPProxy}, w) {
		return fmt.Errorf("unknown workload %q: want echo, proxy, stream, churn, udp, tls, file, http or http-proxy", w)
	}
	return nil
}

// Usual returns w with its default parameters.
func (w Workload) Usual() Load {
	l := Load{Workload: w, Connections: 64, MessageSize: 128, Depth: 1, Cores: 1}
	switch w {
	case Stream:
		l.Connections, l.MessageSize = 8, 256<<10
	case FileIO:
		l.MessageSize = 4096
	}
	return l
}

// Relayed reports whether the server passes the traffic on to an upstream.
func (w Workload) Relayed() bool { return w == Proxy || w == Stream || w == HTTPProxy }

// IsHTTP reports whether the requests are HTTP/1.1.
func (w Workload) IsHTTP() bool { return w == HTTP || w == HTTPProxy }

// Bulk reports whether throughput is counted in bytes rather than requests.
func (w Workload) Bulk() bool { return w == Stream }

// Load is a workload with its parameters.
type Load struct {
	Workload        Workload      `json:"workload"`
	Connections     int           `json:"connections"`
	IdleConnections int           `json:"idle_connections,omitempty"`
	MessageSize     int           `json:"message_bytes"`
	Depth           int           `json:"depth"` // requests in flight on a connection
	Work            time.Duration `json:"work_ns,omitempty"`
	Cores           int           `json:"cores"`
	// Rate is the requests per second offered in an open loop. Zero means a
	// closed loop, where each reply releases the next request.
	Rate int `json:"rate,omitempty"`
	Options
}

// Options vary the HTTP workloads.
type Options struct {
	// Browser gives each request the fields that a browser sends.
	Browser bool `json:"browser,omitempty"`
	// HTTPS puts TLS between the client and the contender.
	HTTPS bool `json:"https,omitempty"`
	// Reconnect makes a connection for each request. It also applies to [Proxy].
	Reconnect bool `json:"reconnect,omitempty"`
	// AccessLog has an [HTTPProxy] write a line to a file for each request.
	AccessLog bool `json:"access_log,omitempty"`
}

// OpenLoop reports whether requests were sent on a schedule.
func (l Load) OpenLoop() bool { return l.Rate > 0 }

// A Scenario is one load, applied to each contender in turn.
type Scenario struct {
	Load
	Runs        []Run        `json:"runs"`
	Disturbance *Disturbance `json:"disturbance,omitempty"`
}

// A Disturbance says what else became of the benchmark's CPUs during a scenario.
type Disturbance struct {
	// Available is the scenario's length times the number of those CPUs.
	Available time.Duration `json:"available_ns"`
	// Others went to other processes, and Stolen to the hypervisor.
	Others time.Duration `json:"others_ns"`
	Stolen time.Duration `json:"stolen_ns"`
}

// A Run holds one contender's rounds. Rounds with the same index in a
// scenario's runs were measured back to back, and are compared as pairs.
type Run struct {
	Contender string  `json:"contender"`
	Rounds    []Round `json:"rounds"`
}

// A Round is one timed interval. A nil field could not be measured.
type Round struct {
	Duration time.Duration `json:"duration_ns"`
	Requests int64         `json:"requests"` // completed and verified
	Bytes    int64         `json:"bytes"`    // verified payload, counted once
	Errors   int64         `json:"errors"`
	Latency  Histogram     `json:"latency,omitzero"`
	LoadCPU  time.Duration `json:"load_cpu_ns"`
	// ServerCPU is user and system time, kernel workers included.
	ServerCPU *time.Duration `json:"server_cpu_ns,omitempty"`
	// ServerUser and ServerKernel are sampled at the kernel's tick. They give the
	// proportions of ServerCPU, and only when many rounds are added up.
	ServerUser    time.Duration `json:"server_user_ns,omitempty"`
	ServerKernel  time.Duration `json:"server_kernel_ns,omitempty"`
	KernelEntries *int64        `json:"kernel_entries,omitempty"`
	ResidentBytes *int64        `json:"resident_bytes,omitempty"`
}

package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/host"
	"github.com/percore/percore/ring/ringdriver"
)

// A Limit is a setting of the machine or the process that bears on percore.
type Limit struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Advice is empty unless the value is likely to hurt.
	Advice string `json:"advice,omitempty"`
}

const (
	lowDescriptors = 16384
	lowBacklog     = 1024
	ringKiB        = ringdriver.LockedPerCore >> 10
)

// An allowance is the limits that come from system calls rather than files.
type allowance struct {
	// descriptors is the soft limit after Go has raised it, as in every Go program.
	descriptors, lockedBytes uint64
	cpus                     []int
}

func readAllowance() (allowance, error) {
	var nofile, memlock unix.Rlimit
	_, cpus, err := host.Affinity()
	err = errors.Join(err,
		os.NewSyscallError("getrlimit", unix.Getrlimit(unix.RLIMIT_NOFILE, &nofile)),
		os.NewSyscallError("getrlimit", unix.Getrlimit(unix.RLIMIT_MEMLOCK, &memlock)))
	return allowance{nofile.Cur, memlock.Cur, cpus}, err
}

func limits(h host.Host, allowed allowance, cores int) []Limit {
	return []Limit{
		nofile(allowed.descriptors),
		memlock(allowed.lockedBytes, cores),
		quota(h.Quota()),
		affinity(allowed.cpus),
		somaxconn(h.Read("proc/sys/net/core/somaxconn")),
		ioUringDisabled(h.Read("proc/sys/kernel/io_uring_disabled")),
		seccomp(h.Read("proc/thread-self/status")),
	}
}

func nofile(descriptors uint64) Limit {
	l := Limit{Name: "nofile", Value: strconv.FormatUint(descriptors, 10)}
	if descriptors < lowDescriptors {
		l.Advice = fmt.Sprintf("a proxy can relay fewer than %d connections; raise the hard limit "+
			"(ulimit -n, LimitNOFILE= or --ulimit nofile=)", (descriptors+1)/2)
	}
	return l
}

func memlock(bytes uint64, cores int) Limit {
	if bytes == unix.RLIM_INFINITY {
		return Limit{Name: "memlock", Value: "unlimited"}
	}
	l := Limit{Name: "memlock", Value: fmt.Sprintf("%d KiB", bytes>>10)}
	if want := uint64(cores) * ringKiB; bytes>>10 < want {
		l.Advice = fmt.Sprintf("rings may shrink or be refused without CAP_IPC_LOCK; allow %d KiB for each "+
			"percore process of this user (ulimit -l, LimitMEMLOCK= or --ulimit memlock=)", want)
	}
	return l
}

func quota(cpus float64) Limit {
	if cpus == 0 {
		return Limit{Name: "cpu_quota", Value: "none"}
	}
	l := Limit{Name: "cpu_quota", Value: fmt.Sprintf("%.4g CPUs", cpus)}
	if cpus < 1 {
		l.Advice = "a busy core will be throttled for tens of milliseconds at a time; allow at least one CPU"
	}
	return l
}

func affinity(cpus []int) Limit {
	var runs []string
	for i := 0; i < len(cpus); i++ {
		first := i
		for i+1 < len(cpus) && cpus[i+1] == cpus[i]+1 {
			i++
		}
		run := strconv.Itoa(cpus[first])
		if i > first {
			run += "-" + strconv.Itoa(cpus[i])
		}
		runs = append(runs, run)
	}
	l := Limit{Name: "affinity", Value: strings.Join(runs, ",")}
	if len(cpus) == 1 {
		l.Advice = "the core shares its one CPU with the garbage collector and blocking jobs; " +
			"allow a second for steadier latency"
	}
	return l
}

func somaxconn(value string) Limit {
	l := Limit{Name: "somaxconn", Value: cmp.Or(value, "unknown")}
	if backlog, err := strconv.Atoi(value); err == nil && backlog < lowBacklog {
		l.Advice = "a burst of connections can overflow the accept queue; set the sysctl net.core.somaxconn to 4096"
	}
	return l
}

func ioUringDisabled(value string) Limit {
	l := Limit{Name: "io_uring_disabled", Value: cmp.Or(value, "absent")}
	switch value {
	case "1":
		l.Advice = "io_uring needs CAP_SYS_ADMIN or the group in the sysctl kernel.io_uring_group"
	case "2":
		l.Advice = "io_uring is off for everyone; set the sysctl kernel.io_uring_disabled to 0"
	}
	return l
}

// seccomp gives no advice: only a trial tells whether a filter refuses io_uring.
func seccomp(status string) Limit {
	l := Limit{Name: "seccomp", Value: "unknown"}
	switch {
	case strings.Contains(status, "Seccomp:\t0"):
		l.Value = "off"
	case strings.Contains(status, "Seccomp:\t2"):
		l.Value = "filter"
	}
	return l
}

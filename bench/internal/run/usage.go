package run

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/bench/internal/serve"
)

// family returns the ids of the process and all its descendants.
func (p *process) family() []int {
	pids := []int{p.cmd.Process.Pid}
	for i := 0; i < len(pids); i++ {
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pids[i]))
		for _, list := range lists {
			text, _ := os.ReadFile(list)
			for field := range strings.FieldsSeq(string(text)) {
				if pid, err := strconv.Atoi(field); err == nil {
					pids = append(pids, pid)
				}
			}
		}
	}
	return pids
}

// A cpuClock is one of the three that the kernel keeps for a process.
type cpuClock int

const (
	sampledTime   cpuClock = iota // user and kernel time, counted at each tick
	userTime                      // counted likewise
	scheduledTime                 // exact: the one that clock_getcpuclockid(3) names
)

// cpuTime returns what the processes have used. Since Linux 5.12 the workers of
// io_uring are threads of their process, and so are included.
func cpuTime(pids []int, clock cpuClock) (total time.Duration) {
	for _, pid := range pids {
		var used unix.Timespec
		if unix.ClockGettime(int32(^pid<<3|int(clock)), &used) == nil {
			total += time.Duration(used.Nano())
		}
	}
	return total
}

func residentBytes(pids []int) (total int64) {
	for _, pid := range pids {
		var size, pages int64
		statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
		_, _ = fmt.Sscan(string(statm), &size, &pages) // one that has exited holds none
		total += pages * int64(os.Getpagesize())
	}
	return total
}

// entries returns the kernel entries so far, or nil if they are not known.
func (p *process) entries() *int64 {
	if p.syscalls != nil {
		var total int64
		for _, counter := range p.syscalls {
			var count int64
			_ = binary.Read(counter, binary.NativeEndian, &count) // a counter always has a value
			total += count
		}
		return &total
	}
	var status serve.Status
	if p.ask != nil {
		_, _ = fmt.Fprintln(p.ask) // a server that has died is reported with its round
		_ = p.answers.Decode(&status)
	}
	return status.Entries
}

const syscallEvent = "/sys/kernel/tracing/events/raw_syscalls/sys_enter/id"

// countSyscalls has the kernel count the system calls of every thread, present
// and future.
func (p *process) countSyscalls() error {
	var event uint64
	text, err := os.ReadFile(syscallEvent)
	if err == nil {
		_, err = fmt.Sscan(string(text), &event)
	}
	if err != nil {
		return fmt.Errorf("counting system calls needs root and a mounted tracefs: %w", err)
	}
	for _, pid := range p.family() {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		for _, thread := range threads {
			tid, _ := strconv.Atoi(thread.Name())
			attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Config: event, Bits: unix.PerfBitInherit}
			fd, err := unix.PerfEventOpen(&attr, tid, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
			if err != nil && err != unix.ESRCH {
				return fmt.Errorf("counting system calls needs root or CAP_PERFMON: %w", err)
			}
			if err == nil {
				p.syscalls = append(p.syscalls, os.NewFile(uintptr(fd), "counter"))
			}
		}
	}
	return nil
}

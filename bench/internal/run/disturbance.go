package run

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/percore/percore/bench/internal/result"
	"github.com/percore/percore/internal/host"
)

// A ledger says where the time of some CPUs has gone, up to a moment.
type ledger struct {
	at time.Time
	// ours is the benchmark's. Spare is idle, or in interrupts that no process pays for.
	ours, spare, stolen time.Duration
}

// readLedger reads the times of cpus from the text of /proc/stat.
func readLedger(stat string, cpus []int) (l ledger) {
	const tick = 10 * time.Millisecond // the file's unit on every architecture that Go has
	for line := range strings.Lines(stat) {
		var cpu int
		var user, nice, system, idle, iowait, irq, softirq, steal time.Duration
		_, err := fmt.Sscanf(line, "cpu%d %d %d %d %d %d %d %d %d", &cpu, &user, &nice, &system, &idle, &iowait, &irq, &softirq, &steal)
		if err != nil || strings.HasPrefix(line, "cpu ") || !slices.Contains(cpus, cpu) {
			continue
		}
		l.spare += (idle + iowait) * tick
		l.stolen += steal * tick
		// Only a kernel that keeps interrupts out of processes' times sees hard ones.
		if irq > 0 {
			l.spare += (irq + softirq) * tick
		}
	}
	return l
}

func (r *runner) ledger(entrants []*entrant) ledger {
	l := readLedger(host.This.Read("proc/stat"), r.file.Settings.CPUs())
	l.at = time.Now()
	pids := []int{os.Getpid()}
	for _, e := range entrants {
		if e.process != nil {
			pids = append(pids, e.process.family()...)
		}
	}
	l.ours = cpuTime(pids, scheduledTime)
	return l
}

// since returns what disturbed so many CPUs between first and l. It returns nil
// if the time is too short to tell, or a sandbox keeps no such accounts.
func (l ledger) since(first ledger, cpus int) *result.Disturbance {
	const shortest = 500 * time.Millisecond
	length := l.at.Sub(first.at)
	if length < shortest || l.spare == 0 {
		return nil
	}
	d := &result.Disturbance{Available: length * time.Duration(cpus), Stolen: max(l.stolen-first.stolen, 0)}
	d.Others = max(d.Available-d.Stolen-(l.spare-first.spare)-(l.ours-first.ours), 0)
	return d
}

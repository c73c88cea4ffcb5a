// Package host reads what the machine and its cgroups allow this process.
package host

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Host is a machine, seen through its /proc and /sys.
type Host struct{ Root fs.FS }

// This is the machine that the process runs on.
var This = Host{os.DirFS("/")}

// Affinity returns the CPUs that the process may run on, as a set and in order.
// It asks about the main thread, which no core pins.
func Affinity() (set unix.CPUSet, cpus []int, err error) {
	if err := unix.SchedGetaffinity(os.Getpid(), &set); err != nil {
		return set, nil, os.NewSyscallError("sched_getaffinity", err)
	}
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return set, cpus, nil
}

// Read returns the trimmed text of a file, or "" if it cannot be read.
func (h Host) Read(name string) string {
	text, _ := fs.ReadFile(h.Root, name)
	return strings.TrimSpace(string(text))
}

// Quota returns the tightest CPU quota of the process's cgroups, in CPUs, or
// zero if there is none. GOMAXPROCS cannot tell: it never goes below two.
func (h Host) Quota() float64 {
	var tightest float64
	for line := range strings.Lines(h.Read("proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || fields[1] != "" && !slices.Contains(strings.Split(fields[1], ","), "cpu") {
			continue
		}
		mount := "sys/fs/cgroup"
		if fields[1] != "" {
			mount += "/cpu" // version 1: a link, whatever order the real name lists its controllers in
		}
		// A container may see its own group mounted as the root.
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			dir := path.Join(mount, group)
			text := cmp.Or(h.Read(dir+"/cpu.max"), h.Read(dir+"/cpu.cfs_quota_us")+" "+h.Read(dir+"/cpu.cfs_period_us"))
			var quota, period float64
			if _, err := fmt.Sscan(text, &quota, &period); err == nil && quota > 0 && period > 0 && (tightest == 0 || quota/period < tightest) {
				tightest = quota / period
			}
			if group == "/" {
				break
			}
		}
	}
	return tightest
}

// A place is where a CPU sits: its package, the rank of its physical core
// there, and its own rank among that core's hardware threads.
type place struct{ socket, core, thread int }

func (h Host) places(cpus []int) map[int]place {
	places := map[int]place{}
	cores := map[int]int{}     // by socket
	last := map[[2]int]place{} // by socket and core id
	for _, cpu := range cpus {
		dir := fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/", cpu)
		socket, _ := strconv.Atoi(h.Read(dir + "physical_package_id"))
		id, err := strconv.Atoi(h.Read(dir + "core_id"))
		if err != nil {
			id = cpu
		}
		p, seen := last[[2]int{socket, id}]
		if seen {
			p.thread++
		} else {
			p = place{socket: socket, core: cores[socket]}
			cores[socket]++
		}
		last[[2]int{socket, id}], places[cpu] = p, p
	}
	return places
}

// Spread orders cpus so that every prefix shares as little hardware as it can.
func (h Host) Spread(cpus []int) []int {
	at := h.places(cpus)
	return slices.SortedFunc(slices.Values(cpus), func(a, b int) int {
		return cmp.Or(at[a].thread-at[b].thread, at[a].core-at[b].core, at[a].socket-at[b].socket)
	})
}

// Packed orders cpus so that every prefix shares as much hardware as it can.
func (h Host) Packed(cpus []int) []int {
	at := h.places(cpus)
	return slices.SortedFunc(slices.Values(cpus), func(a, b int) int {
		return cmp.Or(at[a].socket-at[b].socket, at[a].core-at[b].core, at[a].thread-at[b].thread)
	})
}

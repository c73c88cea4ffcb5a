package host

import (
	"fmt"
	"strings"
	"time"
)

// Scheduled returns the time that a thread of this process has spent on a CPU or
// waiting for one. For the rest of its life it was asleep.
func (h Host) Scheduled(thread int) (d time.Duration, ok bool) {
	var running, waiting time.Duration
	_, err := fmt.Sscan(h.Read(fmt.Sprintf("proc/self/task/%d/schedstat", thread)), &running, &waiting)
	return running + waiting, err == nil && running > 0
}

// Asleep reports whether a thread of this process is asleep, and if so which of
// its sleeps that is.
func (h Host) Asleep(thread int) (sleep uint64, asleep bool) {
	status := h.Read(fmt.Sprintf("proc/self/task/%d/status", thread))
	_, count, _ := strings.Cut(status, "\nvoluntary_ctxt_switches:")
	_, err := fmt.Sscan(count, &sleep)
	return sleep, err == nil && (strings.Contains(status, "\nState:\tS") || strings.Contains(status, "\nState:\tD"))
}

// InCall reports whether a thread of this process is known to be asleep in the
// kernel for some other reason than a futex, on which Go parks its threads.
func (h Host) InCall(thread int) bool {
	where := h.Read(fmt.Sprintf("proc/self/task/%d/wchan", thread))
	return where != "" && where != "0" && !strings.Contains(where, "futex")
}

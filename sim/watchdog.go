package sim

import (
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// stuckTicks is how many seconds of real time one step may take.
const stuckTicks = 20

// watch panics if progress stands still, until stop is called. Nothing less ends a
// test whose goroutine is blocked in the real world.
func watch(test string, seed, progress *atomic.Uint64) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		ticker := time.NewTicker(time.Second)
		defer ticker.Stop()
		last, still := uint64(0), 0
		for still < stuckTicks {
			select {
			case <-stopped:
				return
			case <-ticker.C:
			}
			still++
			if now := progress.Load(); now != last {
				last, still = now, 0
			}
		}
		panic(fmt.Sprintf("sim: %s, seed %d: one step has taken %d s of real time. A goroutine loops without awaiting, or waits for "+
			"something that the simulator cannot see: a real socket, file or signal, a sync.Mutex, a channel made outside the scenario, "+
			"or a runtime that was started from a goroutine and not by a host's main function.\n\n%s", test, seed.Load(), stuckTicks, newestBubble()))
	}()
	return func() { close(stopped) }
}

var (
	bubbleNumber    = regexp.MustCompile(`^goroutine .*synctest bubble (\d+)`)
	waitsForItsTurn = regexp.MustCompile(`\[coroutine|kernel\.\(\*Process\)\.Wait|synctest\.Run|testingSynctestTest\(`)
)

// newestBubble returns the stacks of the latest run's goroutines, except for those
// that wait for their turn.
func newestBubble() string {
	all := make([]byte, 8<<20)
	var stacks []string
	newest := 0
	for stack := range strings.SplitSeq(string(all[:runtime.Stack(all, true)]), "\n\n") {
		match := bubbleNumber.FindStringSubmatch(stack)
		if match == nil || waitsForItsTurn.MatchString(stack) {
			continue
		}
		switch n, _ := strconv.Atoi(match[1]); {
		case n > newest:
			newest, stacks = n, []string{stack}
		case n == newest:
			stacks = append(stacks, stack)
		}
	}
	return strings.Join(stacks, "\n\n")
}

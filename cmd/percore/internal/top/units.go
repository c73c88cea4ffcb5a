package top

import (
	"fmt"
	"time"
)

// A rate is a counter's growth per second. It is negative if unknown.
type rate float64

const (
	unknown rate = -1
	absent       = "-"
)

// growth returns the rate of a counter that went from before to now. A counter
// that fell is another counter.
func growth[N uint64 | time.Duration](before, now N, elapsed time.Duration) rate {
	if elapsed <= 0 || now < before {
		return unknown
	}
	return rate(float64(now-before) / elapsed.Seconds())
}

func (r rate) String() string {
	if r < 0 {
		return absent
	}
	return count(float64(r))
}

// percent shows nanoseconds per second. A long poll is booked when it ends, and
// so may exceed its interval.
func (r rate) percent() string {
	if r < 0 {
		return absent
	}
	return fmt.Sprintf("%.1f%%", min(100*float64(r)/float64(time.Second), 100))
}

// count shows n in at most six cells.
func count(n float64) string {
	if n < 99999.5 {
		return fmt.Sprintf("%.0f", n)
	}
	unit := 0
	const units = "kMGTPE"
	for n /= 1000; n >= 999.95 && unit < len(units)-1; n /= 1000 {
		unit++
	}
	return fmt.Sprintf("%.1f%c", n, units[unit])
}

func duration(d time.Duration) string {
	switch {
	case d <= 0:
		return absent
	case d < time.Millisecond:
		return fmt.Sprintf("%.1fµs", d.Seconds()*1e6)
	case d < time.Second:
		return fmt.Sprintf("%.1fms", d.Seconds()*1e3)
	case d < time.Hour:
		return fmt.Sprintf("%.1fs", d.Seconds())
	}
	return fmt.Sprintf("%.1fh", d.Hours())
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

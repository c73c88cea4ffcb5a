package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/percore/percore/bench/internal/result"
)

const unknown = "-"

// plain spells out whatever in s a terminal would obey or hide, or XML forbids.
func plain(s string) string {
	var b strings.Builder
	for _, r := range s {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// figure formats v to three digits.
func figure(v float64) string {
	switch {
	case v >= 9999.5:
		return fmt.Sprintf("%.0e", v)
	case v >= 99.95 || v == 0:
		return fmt.Sprintf("%.0f", v)
	case v >= 9.995:
		return fmt.Sprintf("%.1f", v)
	}
	return fmt.Sprintf("%.2f", v)
}

func scaled(v, step float64, units ...string) string {
	for v >= 999.5 && len(units) > 1 {
		v, units = v/step, units[1:]
	}
	return figure(v) + units[0]
}

func count(v float64) string {
	if v < 1000 && v == math.Trunc(v) {
		return fmt.Sprint(v)
	}
	return scaled(v, 1000, "", "k", "M", "G", "T", "P", "E")
}

func nanos(v float64) string          { return scaled(v, 1000, "ns", "µs", "ms", "s") }
func duration(d time.Duration) string { return round(nanos(float64(d))) }
func size(v float64) string           { return scaled(v, 1024, "B", "KiB", "MiB", "GiB", "TiB") }
func byteRate(v float64) string       { return scaled(v, 1000, "B", "kB", "MB", "GB", "TB") + "/s" }
func requestRate(v float64) string    { return count(v) + "/s" }
func percent(v float64) string        { return fmt.Sprintf("%.0f%%", 100*v) }

// round drops the zeros that a chosen value, unlike a measured one, does not
// need: "4.00KiB" becomes "4KiB".
func round(s string) string {
	number := strings.TrimRightFunc(s, func(r rune) bool { return r < '0' || r > '9' })
	if !strings.Contains(number, ".") {
		return s
	}
	return strings.TrimSuffix(strings.TrimRight(number, "0"), ".") + s[len(number):]
}

func median(e result.Estimate, format func(float64) string) string {
	if !e.Known() {
		return unknown
	}
	return format(e.Median)
}

func throughputFormat(w result.Workload) func(float64) string {
	if w.Bulk() {
		return byteRate
	}
	return requestRate
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// ratio shows an interval only where there is one that can be trusted.
func ratio(r *result.Ratio) string {
	switch {
	case r == nil:
		return "baseline"
	case !r.Known():
		return string(r.Outcome)
	case !r.Decided() || r.High >= 9999.5: // too wide for the column, and beside the point
		return fmt.Sprintf("%sx %s", figure(r.Median), r.Outcome)
	}
	return fmt.Sprintf("%sx [%s-%s] %s", figure(r.Median), figure(r.Low), figure(r.High), r.Outcome)
}

package spelling

import (
	"errors"
	"math"
	"regexp"
	"strings"
	"time"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

// Forever is the time that stands for no limit. It is an ordinary duration, so
// that timers need no special case, and leaves room to add a clock reading.
const Forever = 100 * year

// Duration reads a time such as 500ms, 1h30m, 2d or "5 minutes". No limit is
// [Forever], and the default is 0.
func (r Range) Duration(text string) (time.Duration, error) {
	switch {
	case Auto(text), r == OrZero && Off(text):
		return 0, nil
	case (r == Limit || r == OrNever) && unlimited(text):
		return Forever, nil
	}
	d, err := parseDuration(strings.TrimSpace(text))
	switch {
	case err != nil:
		return 0, err
	case d < 0:
		return 0, errors.New("want a time that is not negative")
	case d > 0, r == OrZero:
		return d, nil
	case r == Limit:
		return Forever, nil
	case r == OrNever:
		return 0, errors.New("0 could mean at once or never: want a short time such as 1ms, or the word never")
	}
	return 0, errZero
}

var (
	errNoUnit = errors.New("want a duration with a unit, such as 500ms, 5s, 1h30m or 2d")

	// A term is a number and its unit.
	term = regexp.MustCompile(`^(\d*\.?\d+)\s*(\pL+)\s*`)
)

func parseDuration(text string) (time.Duration, error) {
	if d, err := time.ParseDuration(text); err == nil {
		return d, nil
	}
	var sum time.Duration
	for {
		match := term.FindStringSubmatch(text)
		if match == nil {
			return 0, errNoUnit
		}
		if match[2] == "M" {
			return 0, errors.New("the unit M could mean minutes or months: want m for minutes, or d for days")
		}
		unit, count := unitOf(strings.ToLower(match[2]))
		if count == 0 {
			return 0, errNoUnit
		}
		d, err := time.ParseDuration(match[1] + unit)
		if err != nil || d > (math.MaxInt64-sum)/time.Duration(count) {
			return 0, errors.New("want a time of less than 292 years")
		}
		sum += d * time.Duration(count)
		text = text[len(match[0]):]
		if text == "" {
			return sum, nil
		}
	}
}

// unitOf gives the named unit as a count of one that package time knows. The
// count is 0 if there is no such unit.
func unitOf(name string) (unit string, count int) {
	switch name {
	case "ns", "us", "µs", "μs", "ms", "s":
		return name, 1
	}
	switch strings.TrimSuffix(name, "s") {
	case "msec", "millisecond":
		return "ms", 1
	case "sec", "second":
		return "s", 1
	case "m", "min", "minute":
		return "m", 1
	case "h", "hr", "hour":
		return "h", 1
	case "d", "day":
		return "h", 24
	case "w", "week":
		return "h", 7 * 24
	case "y", "year":
		return "h", 365 * 24
	}
	return "", 0
}

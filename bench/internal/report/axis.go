package report

import "math"

type axis struct {
	low, high float64 // low < high
	log       bool
	ticks     []float64
	format    func(float64) string
}

// position maps v to the range 0 to 1.
func (a axis) position(v float64) float64 {
	if a.log {
		return math.Log(max(v, a.low)/a.low) / math.Log(a.high/a.low)
	}
	return (v - a.low) / (a.high - a.low)
}

// extent returns the range of the lines' values, neither end below 1.
func extent(lines []series) (low, high float64) {
	low, high = math.Inf(1), 1
	for _, line := range lines {
		for _, s := range line.samples {
			low, high = min(low, max(s.y, 1)), max(high, s.y, s.high)
		}
	}
	return min(low, high), high
}

// linearAxis starts at zero, so that no gap looks wider than it is.
func linearAxis(lines []series, format func(float64) string) axis {
	const maxSteps = 6
	_, top := extent(lines)
	step := math.Pow(10, math.Floor(math.Log10(top/maxSteps)))
	for _, m := range []float64{1, 2, 5, 10} {
		if top <= maxSteps*m*step {
			step *= m
			break
		}
	}
	a := axis{format: format}
	for i := range int(math.Ceil(top/step)) + 1 {
		a.high = float64(i) * step
		a.ticks = append(a.ticks, a.high)
	}
	return a
}

// latencyAxis is logarithmic, since a tail can be a thousand times the median.
func latencyAxis(lines []series) axis {
	low, high := extent(lines)
	marks := []float64{1, 2, 5}
	if high/low > 200 {
		marks = marks[:1]
	}
	a := axis{log: true, format: nanos}
	for decade := 1.0; ; decade *= 10 {
		for _, m := range marks {
			a.high = m * decade
			if a.high <= low {
				a.low, a.ticks = a.high, nil
			}
			a.ticks = append(a.ticks, a.high)
			if a.high > high {
				return a
			}
		}
	}
}

// sweptAxis marks the values tried, which are distinct and in rising order.
func sweptAxis(values []float64, format func(float64) string) axis {
	a := axis{low: values[0], high: values[len(values)-1], ticks: values, format: format}
	a.high = max(a.high, math.Nextafter(a.low, math.Inf(1)))
	a.log = a.low > 0 && a.high/a.low >= 8
	return a
}

package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// Dimensions, in SVG user units.
const (
	chartWidth = 560
	margin     = 20
	plotLeft   = 76
	plotRight  = chartWidth - 34
	plotHeight = 210
	lineHeight = 18
	charWidth  = 7 // a generous mean at the labels' size
	labelChars = (chartWidth - 2*margin - 30) / charWidth
)

// A drawing is a chart as shapes, which the "chart" template turns into SVG.
type drawing struct {
	Name, Title string
	Caption     string
	Height      float64 // grows as parts are added
	Strokes     []stroke
	Boxes       []box
	Dots        []dot
	Labels      []label
	plotBottom  float64
}

type stroke struct {
	pen
	Width  float64
	Points string
}

type box struct {
	pen
	X, Y, Width float64
}

type dot struct {
	pen
	X, Y float64
	Tip  string
}

type label struct {
	X, Y         float64
	Anchor, Text string
}

var (
	gridPen  = pen{Color: "#e5e8ec", Dash: "none"}
	inkPen   = pen{Color: "#1c2430", Dash: "none"}
	limitPen = pen{Color: "#1c2430", Dash: "3 4"}
)

func tenth(v float64) float64 { return math.Round(v*10) / 10 }

func textWidth(s string) float64 { return float64(charWidth * utf8.RuneCountInString(s)) }

func newDrawing(title, caption string) *drawing {
	d := &drawing{Title: title, Caption: caption, Height: 30}
	for _, line := range fold(caption, labelChars+12) {
		d.Height += lineHeight
		d.label(margin, d.Height, "start", line)
	}
	return d
}

func (d *drawing) label(x, y float64, anchor, text string) {
	d.Labels = append(d.Labels, label{tenth(x), tenth(y), anchor, text})
}

// stroke joins points given as x, y, x, y...
func (d *drawing) stroke(p pen, width float64, coordinates ...float64) {
	var points strings.Builder
	for _, c := range coordinates {
		fmt.Fprintf(&points, "%.1f ", c)
	}
	d.Strokes = append(d.Strokes, stroke{p, width, strings.TrimSpace(points.String())})
}

func shorten(name string) string {
	if r := []rune(name); len(r) > labelChars {
		return string(r[:labelChars/2]) + "…" + string(r[len(r)-labelChars/2+1:])
	}
	return name
}

// plot draws a line for each series. It returns nil if all are empty.
func (d *drawing) plot(lines []series, x, y axis, dots bool) *drawing {
	lines = slices.DeleteFunc(slices.Clone(lines), func(s series) bool { return len(s.samples) == 0 })
	if len(lines) == 0 {
		return nil
	}
	d.plotBottom = d.Height + 22 + plotHeight
	px := func(v float64) float64 { return plotLeft + x.position(v)*(plotRight-plotLeft) }
	py := func(v float64) float64 { return d.plotBottom - y.position(v)*plotHeight }
	for _, t := range y.ticks {
		d.stroke(gridPen, 1, plotLeft, py(t), plotRight, py(t))
		d.label(plotLeft-8, py(t)+4, "end", round(y.format(t)))
	}
	free := 0.0 // where the last tick's label ended
	for _, t := range x.ticks {
		d.stroke(gridPen, 1, px(t), d.plotBottom-plotHeight, px(t), d.plotBottom+4)
		if text := round(x.format(t)); px(t)-textWidth(text)/2 >= free {
			d.label(px(t), d.plotBottom+lineHeight, "middle", text)
			free = px(t) + textWidth(text)/2
		}
	}
	for _, line := range slices.Backward(lines) { // the first contender on top
		var path []float64
		for _, s := range line.samples {
			path = append(path, px(s.x), py(s.y))
			if s.high > s.low {
				d.stroke(pen{Color: line.Color, Dash: "none"}, 1.5, px(s.x), py(s.low), px(s.x), py(s.high))
			}
			if dots {
				d.Dots = append(d.Dots, dot{line.pen, tenth(px(s.x)), tenth(py(s.y)), y.format(s.y) + " at " + round(x.format(s.x))})
			}
		}
		d.stroke(line.pen, 2, path...)
	}
	d.Height = d.plotBottom + 46
	d.legend(lines)
	return d
}

func (d *drawing) legend(lines []series) {
	const swatch, gap = 24, 14
	x := float64(margin)
	for _, line := range lines {
		name := shorten(line.Name)
		if x > margin && x+swatch+textWidth(name) > chartWidth-margin {
			x, d.Height = margin, d.Height+lineHeight
		}
		d.stroke(line.pen, 3, x, d.Height-4, x+swatch-7, d.Height-4)
		d.label(x+swatch, d.Height, "start", name)
		x += swatch + textWidth(name) + gap
	}
	d.Height += lineHeight
}

// markLevel rules a line across the plot at a position from 0 to 1.
func (d *drawing) markLevel(position float64, text string) {
	y := d.plotBottom - position*plotHeight
	d.stroke(limitPen, 1, plotLeft, y, plotRight, y)
	d.label(plotLeft+6, y-5, "start", text)
}

// bars draws the one sample of each series. It returns nil if there is none.
func (d *drawing) bars(bars []series, format func(float64) string) *drawing {
	if len(bars) == 0 {
		return nil
	}
	_, top := extent(bars)
	px := func(v float64) float64 { return margin + v/top*(chartWidth-2*margin-70) }
	d.Height += 14
	for _, bar := range bars {
		s, y := bar.samples[0], d.Height+22
		d.label(margin, y-6, "start", shorten(bar.Name))
		d.Boxes = append(d.Boxes, box{bar.pen, margin, y, tenth(px(s.y) - margin)})
		if low, high := px(s.low), px(s.high); high > low {
			d.stroke(inkPen, 1.2, low, y+5, low, y+15, low, y+10, high, y+10, high, y+5, high, y+15)
		}
		d.label(px(max(s.y, s.high))+8, y+14, "start", format(s.y))
		d.Height += 50
	}
	d.Height += 14
	return d
}

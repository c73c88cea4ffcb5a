package result

import (
	"errors"
	"fmt"
	"time"

	hdr "github.com/HdrHistogram/hdrhistogram-go"
)

// Every histogram has the same buckets, so merging them loses nothing.
const (
	maxLatency = time.Hour
	digits     = 3
)

// A Histogram is a set of latencies in HdrHistogram's compressed V2 encoding.
// It stays encoded because a sweep holds thousands, each a quarter of a
// megabyte when expanded. The zero value is empty.
type Histogram string

func (h Histogram) decode() (*hdr.Histogram, error) {
	d, err := hdr.Decode([]byte(h))
	if err != nil {
		return nil, err
	}
	if d.LowestTrackableValue() != 1 || d.HighestTrackableValue() != int64(maxLatency) || d.SignificantFigures() != digits {
		return nil, errors.New("its range is not 1 ns to 1 h at three digits")
	}
	return d, nil
}

// A Recorder collects latencies. It is not safe for concurrent use: give each
// thread its own and merge them.
type Recorder struct{ counts *hdr.Histogram }

// NewRecorder returns an empty Recorder.
func NewRecorder() *Recorder { return &Recorder{hdr.New(1, int64(maxLatency), digits)} }

// Record adds one latency, without allocating. A latency above an hour counts
// as an hour, so that no stall is dropped.
func (r *Recorder) Record(d time.Duration) {
	_ = r.counts.RecordValue(int64(min(max(d, 0), maxLatency))) // fails only out of range
}

// Merge adds the latencies of other.
func (r *Recorder) Merge(other *Recorder) { r.counts.Merge(other.counts) }

// Reset forgets every latency, for instance after the warm-up.
func (r *Recorder) Reset() { r.counts.Reset() }

// Histogram returns the latencies recorded so far.
func (r *Recorder) Histogram() (Histogram, error) {
	b, err := r.counts.Encode(hdr.V2CompressedEncodingCookieBase)
	if err != nil {
		return "", fmt.Errorf("encode latencies: %w", err)
	}
	return Histogram(b), nil
}

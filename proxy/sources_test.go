package proxy

import (
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

func TestRatesAreReadAsPeopleWriteThem(t *testing.T) {
	type bucket struct {
		interval time.Duration
		burst    int
	}
	for text, want := range map[string]bucket{
		"10": {100 * time.Millisecond, 10}, "10r/s": {100 * time.Millisecond, 10}, "10 rps": {100 * time.Millisecond, 10},
		"30R/M": {2 * time.Second, 30}, "30 requests per minute": {2 * time.Second, 30}, "30/min": {2 * time.Second, 30},
		"5 / 10s": {2 * time.Second, 5}, "0.5/sec": {2 * time.Second, 1},
	} {
		interval, burst, err := RateLimit{Rate: text}.pace()
		assert.NoError(t, err, text)
		assert.Equal(t, want, bucket{interval, burst}, text)
	}
}

func TestABucketFillsAtItsPace(t *testing.T) {
	var b buckets
	p, taken := pace{time.Second, 3 * time.Second}, 0
	for now := time.Duration(0); now <= 10*time.Second; now += 100 * time.Millisecond {
		if b.take(source{}, p, now) == 0 {
			taken++
		}
	}
	assert.Equal(t, 3+10, taken)
	assert.Equal(t, time.Second, b.take(source{}, p, 10*time.Second))
	assert.Equal(t, time.Millisecond, b.take(source{}, pace{time.Millisecond, time.Millisecond}, 10*time.Second), "a faster rate applies at once")
}

func TestAFloodOfSourcesNeitherGrowsTheBucketsNorFreesAnOffender(t *testing.T) {
	var b buckets
	p, offender := pace{time.Hour, time.Hour}, source{1}
	require.Zero(t, b.take(offender, p, 0))
	ip := netip.MustParseAddr("10.0.0.0")
	for i := range 3 * shards * generation {
		ip = ip.Next()
		b.take(sourceOf(ip, 64), p, 0)
		if i%10000 == 0 {
			require.Positive(t, b.take(offender, p, 0))
		}
	}
	for i := range b {
		assert.LessOrEqual(t, len(b[i].recent)+len(b[i].older), 2*generation)
	}
}

func TestEachListenerGetsItsReserveWhateverTheOthersTake(t *testing.T) {
	listeners := make([]*listener, 4)
	for i := range listeners {
		listeners[i] = &listener{front: &front{usage: new(usage)}}
	}
	d := divide(clientDescriptors, 160, relayCost, listeners)
	var total atomic.Int64
	for _, l := range listeners {
		for d.claim(&total, l.descriptorsHeld(), relayCost) {
		}
	}
	assert.Equal(t, []int64{130, 10, 10, 10}, mapSlice(listeners, func(l *listener) int64 { return l.descriptorsHeld().Load() }))
}

func TestAListenerWithinItsReservePassesOneThatWaits(t *testing.T) {
	flooded, quiet := &listener{front: &front{usage: new(usage)}}, &listener{front: &front{usage: new(usage)}}
	var b budget
	b.redivide(divide(clientDescriptors, 8, 1, []*listener{flooded, quiet}))
	require.True(t, b.tryTake(flooded.descriptorsHeld(), 7))
	require.NoError(t, core.Run(t.Context(), core.Config{Cores: 1}, func(task *core.Task) error {
		waiter := task.Go(func(task *core.Task) error { return b.take(task, flooded.descriptorsHeld(), 1) })
		for b.waiting.Load() == 0 {
			_, _ = future.Yield().Await(task) // nobody aborts it
		}
		assert.True(t, b.tryTake(quiet.descriptorsHeld(), 1))
		b.give(quiet.descriptorsHeld(), 1)
		assert.EqualValues(t, 1, b.waiting.Load(), "the reserve stays free")
		b.give(flooded.descriptorsHeld(), 1)
		_, err := waiter.Join().Await(task)
		return err
	}))
	assert.EqualValues(t, 7, b.lent.Load())
}

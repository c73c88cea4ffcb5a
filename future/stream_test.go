package future_test

import (
	"context"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/future"
)

func TestAllYieldsErrorsAndEndsAtEOF(t *testing.T) {
	source := []error{nil, errBroken, context.Canceled, fmt.Errorf("wrapped: %w", io.EOF), nil}
	stream := future.Repeat(func() future.Awaitable[int] {
		err := source[0]
		source = source[1:]
		return future.Ready(0, err)
	})
	var got []error
	require.True(t, async(func(a future.Awaiter) {
		for _, err := range stream.All(a) {
			got = append(got, err)
		}
		assert.Len(t, source, 1)
		for range stream.All(a) {
			break
		}
	}).Poll(newExecutor().cx).Ready)
	assert.Equal(t, []error{nil, errBroken, context.Canceled}, got)
}

func TestAllYieldsItsCallersCancellationOnce(t *testing.T) {
	var got []error
	e, f := newExecutor(), async(func(a future.Awaiter) {
		for _, err := range future.Repeat(future.Yield).All(a) {
			got = append(got, err)
			if len(got) > 1 {
				break
			}
		}
	})
	require.False(t, f.Poll(e.cx).Ready)
	f.Cancel()
	require.True(t, f.Poll(e.cx).Ready)
	assert.Equal(t, []error{context.Canceled}, got)
}

// until returns a stream whose every value and stop is a fresh op.
func until() (stream future.Stream[int], item, stop *op) {
	item, stop = new(op), new(op)
	return future.Repeat(func() *op { *item = op{}; return item }).Until(func() future.Awaitable[struct{}] {
		*stop = op{}
		return future.Map(stop, func(_ int, err error) (struct{}, error) { return struct{}{}, err })
	}), item, stop
}

func TestUntilLosesNeitherAValueNorTheStopWhenTheyRace(t *testing.T) {
	for _, stopFirst := range []bool{true, false} {
		e := newExecutor()
		stream, item, stop := until()
		first, second := item, stop
		if stopFirst {
			first, second = stop, item
		}
		f := stream()
		f.Poll(e.cx)
		first.finish(7, nil)
		require.False(t, f.Poll(e.cx).Ready)
		second.finish(7, nil)
		assert.Equal(t, future.Done(7, nil), f.Poll(e.cx))
		assert.Equal(t, future.Fail[int](io.EOF), stream().Poll(e.cx), "stop first: %v", stopFirst)
	}
}

func TestUntilSurvivesCancellationAndEndsAtItsStop(t *testing.T) {
	e := newExecutor()
	stream, item, stop := until()
	f := stream()
	f.Cancel()
	require.ErrorIs(t, f.Poll(e.cx).Err, context.Canceled)

	f = stream()
	require.False(t, f.Poll(e.cx).Ready)
	stop.finish(0, nil)
	require.False(t, f.Poll(e.cx).Ready)
	require.True(t, item.cancelled)
	item.finish(0, context.Canceled)
	assert.Equal(t, future.Fail[int](io.EOF), f.Poll(e.cx))
}

func TestUntilDoesNotPassAFailureOffAsTheEnd(t *testing.T) {
	e := newExecutor()
	stream, item, stop := until()
	f := stream()
	require.False(t, f.Poll(e.cx).Ready)
	stop.finish(0, nil)
	item.finish(0, errBroken)
	assert.Equal(t, future.Fail[int](errBroken), f.Poll(e.cx))
	assert.Equal(t, future.Fail[int](io.EOF), stream().Poll(e.cx))
}

package coop_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/future"
)

type flag struct{ woken bool }

func (f *flag) Wake() { f.woken = true }

// A probe polls a future by hand. Each poll has a new waker, so a future that
// keeps an old one is caught.
type probe[T any] struct {
	future.Future[T]
	*flag
}

func (p *probe[T]) poll() future.Poll[T] {
	p.flag = new(flag)
	return p.Poll(future.NewContext(p.flag, nil))
}

func (p *probe[T]) cancel() future.Poll[T] {
	p.Cancel()
	return p.poll()
}

func newProbe[T any](f future.Future[T]) *probe[T] { return &probe[T]{Future: f} }

// pending polls f once, and requires it to wait.
func pending[T any](t *testing.T, f future.Future[T]) *probe[T] {
	t.Helper()
	p := newProbe(f)
	require.False(t, p.poll().Ready)
	return p
}

var (
	succeeded = future.Done(struct{}{}, nil)
	cancelled = future.Fail[struct{}](context.Canceled)
)

func eachSeed(t *testing.T, test func(t *testing.T, r *rand.Rand)) {
	for seed := range uint64(scaled(40)) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

func scaled(n int) int {
	if testing.Short() {
		return n / 10
	}
	return n
}

// block waits for f as a goroutine would, but not for ever.
func block[T any](f future.Future[T]) (T, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return future.BlockOn(ctx, f)
}

package bufpool_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/internal/poll/bufpool"
)

func Example() {
	pool := bufpool.Pool{Keep: 8}
	b := pool.Get()
	b.End = copy(b.Mem[:], "received")
	fmt.Printf("%s\n", b.Bytes())
	pool.Put(b)
	fmt.Println(pool.Usage())
	// Output:
	// received
	// 0 1
}

func TestBuffersComeBackEmptyAndNewestFirst(t *testing.T) {
	pool := bufpool.Pool{Keep: 2}
	older, newer := pool.Get(), pool.Get()
	newer.Start, newer.End, newer.Next = 1, 2, older
	pool.Put(older)
	pool.Put(newer)
	require.Same(t, newer, pool.Get())
	assert.Equal(t, bufpool.Buffer{Mem: newer.Mem, Loans: 1}, *newer)
	assert.Same(t, older, pool.Get())
}

func TestPoolKeepsNoMoreThanItsLimit(t *testing.T) {
	pool := bufpool.Pool{Keep: 1}
	kept, dropped, held := pool.Get(), pool.Get(), pool.Get()
	pool.Put(kept)
	pool.Put(dropped)
	out, idle := pool.Usage()
	assert.Equal(t, []int{1, 1}, []int{out, idle})
	assert.Equal(t, []uint32{1, 0}, []uint32{dropped.Loans, held.Loans})
	assert.Same(t, kept, pool.Get())
	assert.NotSame(t, dropped, pool.Get())
}

func TestBuffersStartOnDifferentCacheSets(t *testing.T) {
	var pool bufpool.Pool
	offsets := map[uintptr]bool{}
	for range 16 {
		offsets[reflect.ValueOf(pool.Get().Mem).Pointer()%4096] = true
	}
	assert.Len(t, offsets, 16)
}

func TestReuseAllocatesNothing(t *testing.T) {
	pool := bufpool.Pool{Keep: 1}
	assert.Zero(t, testing.AllocsPerRun(100, func() { pool.Put(pool.Get()) }))
}

func TestBurstIsForgottenAndSteadyUseIsNot(t *testing.T) {
	pool := bufpool.Pool{Keep: 1000}
	held := make([]*bufpool.Buffer, 1000)
	use := func(n int) {
		for i := range n {
			held[i] = pool.Get()
		}
		for _, b := range held[:n] {
			pool.Put(b)
		}
	}
	use(1000)
	assert.Zero(t, testing.AllocsPerRun(1, func() {
		for range 20_000 {
			use(10)
		}
	}))
	_, idle := pool.Usage()
	assert.InDelta(t, 10, idle, 1)
}

package ring

import (
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const testGroup = 5

// openBufferRing needs Linux 6.0, for multishot receive.
func openBufferRing(t *testing.T, size int) (*Ring, *BufferRing) {
	r := open(t, Config{Entries: 8}, OpSendZeroCopy)
	buffers, err := r.NewBufferRing(testGroup, size)
	require.NoError(t, err)
	return r, buffers
}

func TestBufferRingRefusesBadSizes(t *testing.T) {
	for _, size := range []int{-1, 0, 3, 65536} {
		_, err := new(Ring).NewBufferRing(0, size)
		assert.ErrorContains(t, err, "not a power of two")
	}
}

func TestBufferRingKeepsOrderAcrossTheWrapOfItsTail(t *testing.T) {
	const size, batch = 4, 3
	r, buffers := openBufferRing(t, size)
	defer buffers.Close()
	a, b := socketPair(t)
	rounds := 1<<16/batch + size
	if testing.Short() {
		rounds = 10 // wraps the entries but not the 16-bit tail
	}
	mem, sent := bytesOf(t, "..."), make([]byte, batch)
	for round := range rounds {
		id := func(i int) uint16 { return uint16((round*batch + i) * 7) }
		for i := range batch {
			sent[i] = byte(id(i))
			buffers.Add(id(i), mem[i:i+1])
			r.Next().RecvProvided(1, a, testGroup, 1, 0)
		}
		buffers.Publish()
		write(t, b, string(sent))
		for i, c := range collect(t, r, batch) {
			if got, ok := c.Buffer(); !ok || got != id(i) || mem[i] != sent[i] {
				t.Fatalf("round %d: completion %+v with byte %d, want buffer %d", round, c, mem[i], id(i))
			}
		}
	}
}

func TestMultishotRecvEndsWhenPublishedBuffersRunOut(t *testing.T) {
	r, buffers := openBufferRing(t, 4)
	defer buffers.Close()
	a, b := socketPair(t)
	mem := [][]byte{bytesOf(t, "."), bytesOf(t, "."), bytesOf(t, ".")}
	buffers.Add(0, mem[0])
	buffers.Add(1, mem[1])
	buffers.Publish()
	buffers.Add(2, mem[2])

	r.Next().RecvProvided(1, a, testGroup, 0, Multishot|PollFirst)
	for i := range 2 {
		write(t, b, strconv.Itoa(i))
		c := collect(t, r, 1)[0]
		require.True(t, c.More())
		id, _ := c.Buffer()
		assert.Equal(t, strconv.Itoa(i), string(mem[id]))
	}
	write(t, b, "2")
	c := collect(t, r, 1)[0]
	assert.Equal(t, unix.ENOBUFS, c.Errno())
	assert.False(t, c.More())

	buffers.Publish()
	r.Next().RecvProvided(1, a, testGroup, 1, 0)
	require.Equal(t, 1, result(t, r))
	assert.Equal(t, "2", string(mem[2]))
}

func TestSecondCloseSparesTheGroupsNextBufferRing(t *testing.T) {
	r, first := openBufferRing(t, 4)
	_, err := r.NewBufferRing(testGroup, 4)
	require.ErrorIs(t, err, unix.EEXIST)
	require.NoError(t, first.Close())
	second, err := r.NewBufferRing(testGroup, 4)
	require.NoError(t, err)
	assert.ErrorIs(t, first.Close(), os.ErrClosed)
	assert.NoError(t, second.Close())
}

func TestLengthsBeyond32BitsDoNotWrap(t *testing.T) {
	r, buffers := openBufferRing(t, 2)
	defer buffers.Close()
	huge, err := unix.Mmap(-1, 0, 1<<32, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	defer func() { assert.NoError(t, unix.Munmap(huge)) }()
	require.NoError(t, unix.Mprotect(huge[:os.Getpagesize()], unix.PROT_READ|unix.PROT_WRITE))
	a, b := socketPair(t)

	// Wrapped, the first receive would look like the end of the stream.
	for _, c := range []struct{ buffer, size int }{{len(huge), 16}, {16, 1<<32 + 1}} {
		buffers.Add(0, huge[:c.buffer])
		buffers.Publish()
		write(t, b, "data")
		r.Next().RecvProvided(1, a, testGroup, c.size, 0)
		require.Equal(t, "data", string(huge[:result(t, r)]), "%+v", c)
	}
}

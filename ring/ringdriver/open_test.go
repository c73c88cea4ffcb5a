package ringdriver

import (
	"fmt"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/epoll/epolldriver"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/world"
)

func TestFileDriverNamesAnOperationThatItDoesNotKnow(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	table := &poll.Table{World: world.Real}
	sockets, err := epolldriver.Open(table)
	require.NoError(t, err)
	d, err := OpenFiles(table, Options{Entries: minEntries}, sockets)
	if err != nil {
		sockets.Close()
		t.Skip(err)
	}
	defer d.Close()
	for _, code := range []poll.Code{poll.Allocate, 99} {
		assert.False(t, d.Runs(code))
		assert.PanicsWithValue(t, fmt.Sprint("percore: the file driver does not know the operation ", code), func() {
			d.Submit(&poll.Op{Code: code})
		})
	}
}

func TestDriverKeepsWithinItsShareOfLockedMemory(t *testing.T) {
	page := os.Getpagesize()
	for share := 2 * page; share <= max(LockedPerCore, 8*page); share += page {
		o := Options{Entries: 512, Buffers: 1024, LockedShare: share}
		reserved, buffers := 0, o.buffersWithin()
		if buffers > 0 {
			reserved = bufferRingBytes(buffers)
		}
		entries := o.entriesWithin(socketCompletions, reserved)
		assert.LessOrEqual(t, ringBytes(entries, socketCompletions)+reserved, share)
		if share == LockedPerCore {
			assert.Equal(t, []int{o.Entries, o.Buffers}, []int{entries, buffers}, "the advice suffices")
		}
	}
}

func TestSmallShareShrinksTheRingAndSaysSo(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	d, err := OpenFull(&poll.Table{World: world.Real}, Options{Entries: 512, Buffers: 1024, LockedShare: 16 << 10})
	if err != nil {
		t.Skip(err)
	}
	defer d.Close()
	var entries int
	_, err = fmt.Sscanf(d.Features()[0], "%d entries (shrunk", &entries)
	require.NoError(t, err, d.Features())
	assert.LessOrEqual(t, entries, 64)
}

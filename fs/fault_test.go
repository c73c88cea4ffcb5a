package fs_test

import (
	"context"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/testkit/contract"
)

func failOnce(errno unix.Errno, skip int) func(*poll.Op) unix.Errno {
	return func(*poll.Op) unix.Errno {
		skip--
		if skip == -1 {
			return errno
		}
		return 0
	}
}

func TestFailedSyncIsSticky(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		f := must(t, task, fs.Create(tempName(t)))
		must(t, task, f.Write([]byte("data")))
		disk := insertDisk(task)
		disk.fault, disk.stalled = failOnce(unix.EIO, 0), true
		first, second := start(t, task, f.Sync()), start(t, task, f.SyncData())
		disk.resume()
		require.ErrorIs(t, errorOf(task, second), unix.EIO)
		require.ErrorIs(t, errorOf(task, first), unix.EIO)

		require.ErrorContains(t, errorOf(task, f.Sync()), "an earlier sync failed")
		require.ErrorIs(t, errorOf(task, f.Write([]byte("more"))), unix.EIO)
		require.Equal(t, 4, must(t, task, f.ReadAt(make([]byte, 4), 0)))
		require.ErrorIs(t, errorOf(task, f.Close()), unix.EIO)
	})
}

func TestShortAndInterruptedTransfersAreCompleted(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		f := must(t, task, fs.Create(tempName(t)))
		defer f.Close()
		calls := 0
		insertDisk(task).fault = func(op *poll.Op) unix.Errno {
			if len(op.Iov) > 0 {
				op.Iov = op.Iov[:1]
				op.Iov[0].Len = min(op.Iov[0].Len, 7)
			}
			calls++
			return map[int]unix.Errno{10: unix.EINTR, 20: unix.EAGAIN, 30: unix.ECANCELED, 31: unix.EINTR}[calls]
		}
		want, got := noise(1000), make([]byte, 1000)
		require.Equal(t, 500, must(t, task, f.Write(want[:500])))
		require.Equal(t, 500, must(t, task, f.WriteVector(slices.Collect(slices.Chunk(want[500:], 10)))))
		require.Equal(t, 1000, must(t, task, f.ReadAt(got, 0)))
		must(t, task, f.Sync())
		require.Equal(t, 31, calls)
		require.Equal(t, want, got)
	})
}

func TestWriteThatFillsTheDiskReturnsItsCount(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		f := must(t, task, fs.Create(tempName(t)))
		defer f.Close()
		insertDisk(task).fault = func(op *poll.Op) unix.Errno {
			op.Iov[0].Len = 3
			if op.Offset > 0 {
				return unix.ENOSPC
			}
			return 0
		}
		n, err := f.Write([]byte("too much")).Await(task)
		require.ErrorIs(t, err, unix.ENOSPC)
		require.Equal(t, 3, n)
		require.EqualValues(t, 3, must(t, task, f.SeekTo(0, io.SeekCurrent)))
	})
}

func TestFullDeviceFailsEveryKindOfWrite(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		f, err := fs.OpenFile("/dev/full", fs.O_WRONLY, 0).Await(task)
		if err != nil {
			t.Skip(err)
		}
		defer f.Close()
		require.EqualError(t, errorOf(task, f.Write(noise(10))), "write /dev/full: no space left on device")
		require.ErrorIs(t, errorOf(task, fs.WriteFile("/dev/full", noise(10), 0)), unix.ENOSPC)
		for _, size := range []int{10, 100, 110} {
			w, err := f.NewWriter(fs.StreamConfig{BufferSize: 100})
			require.NoError(t, err)
			must(t, task, w.Write(noise(size)))
			require.ErrorIs(t, errorOf(task, w.Flush()), unix.ENOSPC)
			w.Release()
		}
	})
}

func TestWriterRemembersAFailureBehindIt(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		disk := insertDisk(task)
		for failing := range 8 {
			f := must(t, task, fs.Create(tempName(t)))
			disk.fault = failOnce(unix.ENOSPC, failing)
			w, err := f.NewWriter(fs.StreamConfig{BufferSize: 100, Depth: 3})
			require.NoError(t, err)
			_, _ = w.Write(noise(850)).Await(task) // which may not have heard yet
			for range 2 {
				require.ErrorIs(t, errorOf(task, w.Flush()), unix.ENOSPC)
				require.ErrorIs(t, errorOf(task, w.Write(noise(1))), unix.ENOSPC)
			}
			w.Release()
			f.Close()
		}
	})
}

func TestReaderDeliversWhatCameBeforeAFailure(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		want := noise(1000)
		f := must(t, task, fs.Open(tempFile(t, want)))
		defer f.Close()
		insertDisk(task).fault = failOnce(unix.EIO, 5)
		r, err := f.NewReader(fs.StreamConfig{BufferSize: 100})
		require.NoError(t, err)
		got, err := io.ReadAll(r.Std(task))
		require.ErrorIs(t, err, unix.EIO)
		require.Equal(t, want[:500], got)
	})
}

func TestStreamsKeepRequestsInFlightAndSurviveCancellation(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		f := must(t, task, fs.Create(tempName(t)))
		defer f.Close()
		disk, want, config := insertDisk(task), noise(1050), fs.StreamConfig{BufferSize: 100, Depth: 5}
		w, err := f.NewWriter(config)
		require.NoError(t, err)
		disk.stalled = true
		write := start(t, task, w.Write(want))
		require.Len(t, disk.waiting, 5)
		require.ErrorContains(t, errorOf(task, w.Flush()), "in progress")
		write.Cancel()
		n, err := write.Await(task)
		require.ErrorIs(t, err, context.Canceled)
		flush := start(t, task, w.Flush())
		flush.Cancel()
		require.ErrorIs(t, errorOf(task, flush), context.Canceled)
		disk.resume()
		must(t, task, w.Write(want[n:]))
		must(t, task, w.Flush())
		w.Release()

		r, err := f.NewReader(config)
		require.NoError(t, err)
		disk.stalled = true
		read := start(t, task, r.Read(make([]byte, 10)))
		require.Len(t, disk.waiting, 5)
		read.Cancel()
		require.ErrorIs(t, errorOf(task, read), context.Canceled)
		disk.resume()
		got, err := io.ReadAll(r.Std(task))
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

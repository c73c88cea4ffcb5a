package net_test

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/net"
)

// openFile opens a file of t's World until the test ends.
func openFile(t *testing.T, name string, flag int) world.File {
	t.Helper()
	file, err := contract.World(t).OpenFile(name, flag, 0o600)
	require.NoError(t, err)
	contract.Cleanup(t, func() { _ = file.Close() })
	return file
}

// patternFile returns an open file that holds the first size bytes of the pattern.
func patternFile(t *testing.T, size int) world.File {
	t.Helper()
	file := openFile(t, filepath.Join(contract.TempDir(t), "pattern"), os.O_RDWR|os.O_CREATE)
	for at := 0; at < size; at += pattern.Longest {
		_, err := file.WriteAt(pattern.At(at, min(size-at, pattern.Longest)), int64(at))
		require.NoError(t, err)
	}
	return file
}

func TestSendFileSendsRangesBetweenOtherWrites(t *testing.T) {
	size := int64(shortened(5 << 20))
	eachSendingPair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		file := patternFile(t, int(size))
		ours := mustAwait(t, task, fs.Open(file.Name()))
		defer ours.Close()
		receiver := core.Spawn(task, receivePattern(peer, 7))
		require.EqualValues(t, 5000, mustAwait(t, task, conn.SendFile(ours, 7, 5000)))
		require.Zero(t, mustAwait(t, task, conn.SendFile(file, 0, 0)))
		mustAwait(t, task, conn.Write(pattern.At(5007, 3)))
		require.Equal(t, size-5011, mustAwait(t, task, conn.SendFile(file, 5010, size-5011)))
		require.NoError(t, conn.Close())
		require.EqualValues(t, size-1, mustAwait(t, task, receiver.Join()))
		position, err := file.Seek(0, io.SeekCurrent)
		require.NoError(t, err)
		require.Zero(t, position)
	})
}

func TestSendFileCountsWhatAShortFileHad(t *testing.T) {
	eachSendingPair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		file := patternFile(t, 200_000)
		receiver := core.Spawn(task, receivePattern(peer, 100))
		for _, c := range []struct{ offset, want int64 }{{100, 199_900}, {200_000, 0}, {1 << 30, 0}} {
			n, err := core.Timeout(streamPatience, conn.SendFile(file, c.offset, math.MaxInt64-c.offset)).Await(task)
			require.Equal(t, io.ErrUnexpectedEOF, err)
			require.Equal(t, c.want, n)
		}
		require.NoError(t, conn.Close())
		require.Equal(t, 200_000, mustAwait(t, task, receiver.Join()))
	})
}

func TestSendFileToASlowPeerResumesFromItsCount(t *testing.T) {
	const size = 2 << 20
	eachSendingPair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		file := patternFile(t, size)
		require.NoError(t, conn.SetWriteDeadline(time.Now().Add(5*time.Millisecond)))
		sent, err := conn.SendFile(file, 0, size).Await(task)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.NoError(t, conn.SetWriteDeadline(time.Time{}))

		receiver := core.Spawn(task, receivePattern(peer, 0))
		for patience := time.Microsecond; sent < size; patience += patience/8 + time.Microsecond {
			require.Less(t, patience, streamPatience)
			n, err := core.Timeout(patience, conn.SendFile(file, sent, size-sent)).Await(task)
			sent += n
			if err != nil {
				require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			}
		}
		require.NoError(t, conn.Close())
		require.Equal(t, size, mustAwait(t, task, receiver.Join()))
	})
}

func TestSendFileThatWaitsForThePeerEnds(t *testing.T) {
	for _, how := range []string{"abort", "close", "reset"} {
		t.Run(how, func(t *testing.T) {
			eachSendingPair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
				file := patternFile(t, 2<<20)
				sender := core.Spawn(task, conn.SendFile(file, 0, 2<<20))
				mustAwait(t, task, peer.Peek(1))
				letCoreTurn(t, task)
				awaitCondition(t, task, "no thread waits for the peer", func() bool { return task.Core().Runtime().Stats().BlockingRunning == 0 })
				require.ErrorContains(t, failureOf(t, task, conn.Write([]byte("x"))), "another write")
				switch how {
				case "abort":
					sender.Abort()
					require.ErrorIs(t, failureOf(t, task, sender.Join()), context.Canceled)
				case "close":
					require.NoError(t, conn.Close())
					require.ErrorIs(t, failureOf(t, task, sender.Join()), net.ErrClosed)
				case "reset":
					require.NoError(t, peer.Reset())
					err := failureOf(t, task, sender.Join())
					require.True(t, errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE), "%v", err)
				}
			})
		})
	}
}

func TestSendFileLeavesAResetForTheReader(t *testing.T) {
	const size = 64 << 20 // more than the peer reads and the buffers hold
	contract.Run(t, func(t *testing.T, task *core.Task) {
		file := patternFile(t, 0)
		require.NoError(t, file.Truncate(size))
		for i := range shortened(30) {
			conn, peer := withPeer(t, task)
			defer conn.Close()
			contract.World(t).Go(func() { // in the midst of a call, with luck
				_, _ = io.CopyN(io.Discard, peer, int64(1+i*30_000))
				_ = peer.Reset()
			})
			require.Error(t, failureOf(t, task, conn.SendFile(file, 0, size)))
			require.ErrorIs(t, failureOf(t, task, conn.Read(make([]byte, 1))), syscall.ECONNRESET)
		}
	})
}

func TestSendFileCopiesWhatTheKernelCannotSend(t *testing.T) {
	want, err := os.ReadFile("/proc/self/cmdline")
	require.NoError(t, err)
	file, err := os.Open("/proc/self/cmdline")
	require.NoError(t, err)
	defer file.Close()
	eachRealSendingPair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		got := make([]byte, mustAwait(t, task, conn.SendFile(file, 1, int64(len(want)-1))))
		mustAwait(t, task, peer.ReadFull(got))
		require.Equal(t, want[1:], got)
	})
}

func TestSendFileOfADirectFileNeedsNoAlignment(t *testing.T) {
	eachSendingPair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		file, err := contract.World(t).OpenFile(patternFile(t, 300_001).Name(), os.O_RDONLY|syscall.O_DIRECT, 0)
		if err != nil {
			t.Skip("no direct I/O for temporary files:", err)
		}
		defer file.Close()
		receiver := core.Spawn(task, receivePattern(peer, 0))
		mustAwait(t, task, conn.SendFile(file, 0, 7))
		mustAwait(t, task, conn.SendFile(file, 7, 4090))
		mustAwait(t, task, conn.SendFile(file, 4097, 300_001-4097))
		require.NoError(t, conn.Close())
		require.Equal(t, 300_001, mustAwait(t, task, receiver.Join()))
	})
}

func TestSendFileNamesWhatIsWrongAndLeavesTheConnUsable(t *testing.T) {
	eachSendingPair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		file, closed := patternFile(t, 10), patternFile(t, 10)
		dir, writeOnly := openFile(t, contract.TempDir(t), os.O_RDONLY), openFile(t, file.Name(), os.O_WRONLY)
		pipe, other, err := contract.World(t).Pipe()
		require.NoError(t, err)
		defer pipe.Close()
		require.NoError(t, errors.Join(closed.Close(), other.Close()))
		for _, bad := range [][2]int64{{-1, 1}, {0, -1}, {1, math.MaxInt64}} {
			require.ErrorContains(t, failureOf(t, task, conn.SendFile(file, bad[0], bad[1])), "invalid range")
		}
		for want, bad := range map[string]world.File{
			"is a directory": dir, "bad file descriptor": writeOnly, "illegal seek": pipe, "closed file": closed, "invalid argument": (*os.File)(nil),
		} {
			require.ErrorContains(t, failureOf(t, task, conn.SendFile(bad, 0, 1)), want)
		}
		task.Go(echoStream(peer))
		pingStream(t, task, conn)
	})
}

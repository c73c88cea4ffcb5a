package net_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/net"
)

func TestZeroCopyWriteGivesItsMemoryBack(t *testing.T) {
	eachSendingPair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		require.NoError(t, conn.SetZeroCopy(true))
		receiver := core.Spawn(task, receivePattern(peer, 0))
		sent := 0
		for _, size := range []int{1, 64<<10 - 1, 64 << 10, 300_001} {
			p := bytes.Clone(pattern.At(sent, size))
			sent += mustAwait(t, task, conn.Write(p))
			clear(p)
		}
		p := bytes.Clone(pattern.At(sent, 200_000))
		sent += mustAwait(t, task, conn.WriteVector([][]byte{p[:10], p[10:100_000], p[100_000:]}))
		clear(p)
		require.NoError(t, conn.Close())
		require.Equal(t, sent, mustAwait(t, task, receiver.Join()))
	})
}

// lendToStalledPeer starts a zero-copy write that peer's window cannot take.
func lendToStalledPeer(t *testing.T, task *core.Task) (conn, peer *net.Conn, p []byte, writer *core.JoinHandle[int]) {
	t.Helper()
	if !slices.Contains(task.Core().Runtime().Backend().Features, "zero-copy send") {
		t.Skip("this backend has no zero-copy send")
	}
	peer, conn = streamPair(t, task, "tcp")
	require.NoError(t, errors.Join(conn.SetWriteBuffer(128<<10), conn.SetZeroCopy(true)))
	p = bytes.Clone(pattern.At(0, pattern.Longest))
	writer = core.Spawn(task, conn.Write(p))
	raw, err := peer.SyscallConn() // a read would start to fetch, and make room
	require.NoError(t, err)
	awaitCondition(t, task, "the first bytes arrive", func() bool {
		var queued int
		require.NoError(t, raw.Control(func(sys uintptr) { queued, _ = unix.IoctlGetInt(int(sys), unix.SIOCINQ) }))
		return queued > 0
	})
	letCoreTurn(t, task)
	require.ErrorContains(t, conn.SetZeroCopy(false), "another write")
	return conn, peer, p, writer
}

func TestZeroCopyWriteToAStalledPeerEndsAndSendsNoLaterContents(t *testing.T) {
	for how, want := range map[string]error{"abort": context.Canceled, "close": net.ErrClosed, "deadline": os.ErrDeadlineExceeded} {
		t.Run(how, func(t *testing.T) {
			coretest.Run(t, func(t *testing.T, task *core.Task) {
				conn, peer, p, writer := lendToStalledPeer(t, task)
				defer closeStreams(conn, peer)
				switch how {
				case "abort":
					writer.Abort()
				case "close":
					require.NoError(t, conn.Close())
				case "deadline":
					require.NoError(t, conn.SetWriteDeadline(time.Now()))
				}
				sent, err := core.Timeout(streamPatience, writer.Join()).Await(task)
				require.ErrorIs(t, err, want)
				require.True(t, writer.Finished())
				clear(p)
				_ = conn.Close()
				if received, err := core.Timeout(streamPatience, receivePattern(peer, 0)).Await(task); err == nil {
					require.Equal(t, sent, received)
				} else {
					require.ErrorIs(t, err, syscall.ECONNRESET)
				}
			})
		})
	}
}

func TestZeroCopyWriteEndsWhenThePeerResets(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		conn, peer, _, writer := lendToStalledPeer(t, task)
		defer conn.Close()
		reader := core.Spawn(task, conn.Read(make([]byte, 1)))
		require.NoError(t, peer.Reset())
		err := failureOf(t, task, writer.Join())
		require.True(t, errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE), "%v", err)
		require.ErrorIs(t, failureOf(t, task, reader.Join()), syscall.ECONNRESET)
	})
}

func TestZeroCopyGraceStartsAfreshOnceADeadlineIsLifted(t *testing.T) {
	coretest.RunConfig(t, core.Config{PauseClock: true}, func(t *testing.T, task *core.Task) {
		conn, peer, _, writer := lendToStalledPeer(t, task)
		defer closeStreams(conn, peer)
		for range 2 {
			require.NoError(t, conn.SetWriteDeadline(task.Core().Now()))
			mustAwait(t, task, core.Sleep(time.Millisecond))
			if writer.Finished() {
				break // the kernel held none of the caller's memory
			}
			require.NoError(t, conn.SetWriteDeadline(time.Time{}))
			mustAwait(t, task, core.Sleep(time.Second))
		}
		_, err := core.Timeout(time.Second, conn.Read(make([]byte, 1))).Await(task)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded, "the connection lives")
	})
}

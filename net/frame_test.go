package net_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/net"
)

// prefixesOf300 holds each way to write the length 300.
var prefixesOf300 = map[net.Prefix]string{
	net.BigEndian32: "\x00\x00\x01\x2c", net.BigEndian16: "\x01\x2c", net.LittleEndian32: "\x2c\x01\x00\x00", net.Uvarint: "\xac\x02",
}

func TestFramesOfEverySizeArriveWhole(t *testing.T) {
	eachSendingPair(t, func(t *testing.T, task *core.Task, conn, peer *net.Conn) {
		w := net.NewWriter(conn, 1000)
		for prefix, want := range prefixesOf300 {
			framing := net.Framing{Prefix: prefix}
			mustAwait(t, task, framing.Write(w, pattern.At(0, 300)))
			require.Equal(t, want, string(mustAwait(t, task, peer.Peek(len(want)))))
			require.Len(t, mustAwait(t, task, framing.Read(peer)), 300)
			for _, size := range []int{0, 1, 127, 128, 16 << 10, math.MaxUint16} {
				mustAwait(t, task, framing.Write(w, pattern.At(size, size)))
				require.True(t, bytes.Equal(pattern.At(size, size), mustAwait(t, task, framing.Read(peer))))
			}
		}
		mustAwait(t, task, w.Flush())
		mustAwait(t, task, conn.CloseWrite())
		require.Equal(t, io.EOF, failureOf(t, task, net.Framing{}.Read(peer)))
	})
}

func TestCancelledFrameReadTakesNothing(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for prefix, head := range prefixesOf300 {
			conn, peer := streamPair(t, task, "tcp")
			framing := net.Framing{Prefix: prefix}
			for _, part := range [][]byte{[]byte(head[:1]), []byte(head[1:]), pattern.At(0, 299)} {
				mustAwait(t, task, conn.Write(part))
				_, err := core.Timeout(time.Millisecond, framing.Read(peer)).Await(task)
				require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			}
			mustAwait(t, task, conn.WriteVector([][]byte{pattern.At(299, 1), []byte(head)}))
			require.NoError(t, conn.Close())
			require.Equal(t, pattern.At(0, 300), mustAwait(t, task, framing.Read(peer)))
			require.Equal(t, io.ErrUnexpectedEOF, failureOf(t, task, framing.Read(peer)))
			require.NoError(t, peer.Close())
		}
	})
}

func TestFrameBeyondTheLimitIsRefusedByItsPrefix(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		for head, framing := range map[string]net.Framing{
			"\x00\x00\x01\x2c":                         {Limit: 299},
			"\xff\xff\xff\xff":                         {},
			"\xff\xff\xff\xff\xff\xff\xff\xff\x7f":     {Prefix: net.Uvarint, Limit: math.MaxInt},
			"\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80": {Prefix: net.Uvarint},
		} {
			conn, peer := streamPair(t, task, "tcp")
			mustAwait(t, task, conn.Write([]byte(head)))
			require.ErrorIs(t, failureOf(t, task, framing.Read(peer)), net.ErrFrameTooLong)
			require.Equal(t, head, string(peer.Buffered()))
			closeStreams(conn, peer)
		}
		conn, peer := streamPair(t, task, "tcp")
		defer closeStreams(conn, peer)
		w := net.NewWriter(conn, 1000)
		require.ErrorIs(t, failureOf(t, task, net.Framing{Limit: 1}.Write(w, []byte("ab"))), net.ErrFrameTooLong)
		require.ErrorIs(t, failureOf(t, task, net.Framing{Prefix: net.BigEndian16}.Write(w, make([]byte, 1<<16))), net.ErrFrameTooLong)
		require.ErrorContains(t, failureOf(t, task, net.Framing{Limit: -1}.Read(peer)), "Limit -1")
		require.ErrorContains(t, failureOf(t, task, net.Framing{Prefix: 9}.Write(w, nil)), "Prefix 9")
		mustAwait(t, task, net.Framing{Limit: 1}.Write(w, []byte("a")))
		require.Equal(t, "a", string(mustAwait(t, task, net.Framing{Limit: 1}.Read(peer))))
	})
}

func TestFramesAllocateNothing(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		conn, peer := streamPair(t, task, "tcp")
		defer closeStreams(conn, peer)
		w, body := net.NewWriter(conn, 1000), []byte("body")
		require.Zero(t, testing.AllocsPerRun(200, func() {
			_, err1 := net.Framing{}.Write(w, body).Await(task)
			_, err2 := net.Framing{}.Read(peer).Await(task)
			require.NoError(t, errors.Join(err1, err2))
		}))
	})
}

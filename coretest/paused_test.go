package coretest

import (
	"io"
	stdnet "net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

// dialRealPeer returns a connection whose other end is served by a goroutine.
func dialRealPeer(t *testing.T, task *core.Task, serve func(stdnet.Conn)) *net.Conn {
	ln, err := stdnet.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() {
		defer ln.Close()
		if conn, err := ln.Accept(); err == nil {
			defer conn.Close()
			serve(conn)
		}
	}()
	conn, err := core.Timeout(time.Minute, net.Dial("tcp", ln.Addr().String())).Await(task)
	require.NoError(t, err)
	return conn
}

func TestAPausedClockDoesNotOvertakeARealPeer(t *testing.T) {
	t.Parallel()
	RunConfig(t, core.Config{PauseClock: true}, func(t *testing.T, task *core.Task) {
		conn := dialRealPeer(t, task, func(conn stdnet.Conn) {
			time.Sleep(100 * time.Millisecond)
			_, _ = io.Copy(conn, conn)
		})
		defer conn.Close()
		_, err := conn.Write([]byte("ping")).Await(task)
		require.NoError(t, err)
		_, err = core.Timeout(time.Minute, conn.ReadFull(make([]byte, 4))).Await(task)
		require.NoError(t, err)

		// With nobody awaiting the peer, the clock is free to jump.
		start := task.Core().Now()
		require.NoError(t, wait(task))
		assert.WithinDuration(t, start.Add(time.Hour), task.Core().Now(), time.Second)
	})
}

func TestAPausedClockRefusesToGuessAboutASilentPeer(t *testing.T) {
	t.Parallel()
	v := new(verdict)
	run(v, core.Config{PauseClock: true}, time.Second, func(task *core.Task) {
		conn := dialRealPeer(t, task, func(conn stdnet.Conn) { _, _ = io.Copy(io.Discard, conn) })
		defer conn.Close()
		_, _ = core.Timeout(time.Hour, conn.Read(make([]byte, 1))).Await(task)
	})
	assert.Contains(t, strings.Join(v.errors, "\n"), "simulate the peer with package sim")
}

// These tests stand alone because what the compiler knows of AwaitFunc depends
// on the packages that the caller imports. A program may import just these.
package importer_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/net"
)

func TestStreamAwaitsAllocateNothingInAnImportingPackage(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		ln, err := net.Listen(task, "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer ln.Close()
		client, err := net.Dial("tcp", ln.Addr().String()).Await(task)
		require.NoError(t, err)
		defer client.Close()
		server, err := ln.Accept().Await(task)
		require.NoError(t, err)
		defer server.Close()

		p, out := []byte("\n"), net.NewWriter(client, 1)
		for name, step := range map[string]func(){
			"Read": func() { _, _ = client.Write(p).Await(task); _, err = server.Read(p).Await(task) },
			"Writer": func() {
				_, _ = out.Write(p).Await(task)
				_, _ = out.Flush().Await(task)
				_, err = server.Read(p).Await(task)
			},
			"ReadUntil": func() { _, _ = client.Write(p).Await(task); _, err = server.ReadUntil('\n', 1).Await(task) },
			"Receive": func() {
				_, _ = client.Write(p).Await(task)
				var buf net.Buffer
				buf, err = server.Receive().Await(task)
				buf.Release()
			},
		} {
			assert.Zero(t, testing.AllocsPerRun(100, step), name)
			assert.NoError(t, err, name)
		}
	})
}

func TestPacketAwaitsAllocateNothingInAnImportingPackage(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		server, err := net.ListenPacket(task, "udp", "127.0.0.1:0")
		require.NoError(t, err)
		defer server.Close()
		client, err := net.DialPacket("udp", server.LocalAddr().String()).Await(task)
		require.NoError(t, err)
		defer client.Close()

		p := make([]byte, 1)
		for name, step := range map[string]func(){
			"Read":     func() { _, _ = client.Write(p).Await(task); _, err = server.Read(p).Await(task) },
			"ReadFrom": func() { _, _ = client.Write(p).Await(task); _, err = server.ReadFrom(p).Await(task) },
		} {
			assert.Zero(t, testing.AllocsPerRun(100, step), name)
			assert.NoError(t, err, name)
		}
	})
}

package main

import (
	"context"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
)

const patience = 30 * time.Second

// eachForwarder runs test on every backend, with a forwarder in front of server.
func eachForwarder(t *testing.T, o options, test func(t *testing.T, server net.PacketConn, newClient func() net.Conn)) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		server, err := net.ListenPacket("udp", "127.0.0.1:0")
		require.NoError(t, err)
		defer server.Close()
		o.listen, o.to = "127.0.0.1:0", server.LocalAddr().String()
		o.runtime.Backend, o.runtime.StallThreshold, o.runtime.AbortTimeout = backend, -1, patience

		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		listening, ended := make(chan net.Addr, 1), make(chan error, 1)
		go func() { ended <- run(ctx, o, func(addr net.Addr) { listening <- addr }) }()
		select {
		case addr := <-listening:
			test(t, server, func() net.Conn {
				client, err := net.Dial("udp", addr.String())
				require.NoError(t, err)
				t.Cleanup(func() { _ = client.Close() })
				require.NoError(t, client.SetDeadline(time.Now().Add(patience)))
				return client
			})
			stop()
			assert.NoError(t, <-ended)
		case err := <-ended:
			t.Fatal(err)
		}
	})
}

// ask sends text, expects it to be the next that server gets, and returns its sender.
func ask(t *testing.T, client net.Conn, server net.PacketConn, text string) net.Addr {
	t.Helper()
	_, err := client.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, server.SetDeadline(time.Now().Add(patience)))
	buf := make([]byte, maxDatagram)
	n, from, err := server.ReadFrom(buf)
	require.NoError(t, err)
	require.Equal(t, text, string(buf[:n]))
	return from
}

func TestAnswersReachTheClientThatAsked(t *testing.T) {
	o := options{idle: time.Hour, maxClients: 100, runtime: core.Config{Cores: 2}}
	eachForwarder(t, o, func(t *testing.T, server net.PacketConn, newClient func() net.Conn) {
		clients, senders := make([]net.Conn, 20), make([]net.Addr, 20)
		for i := range clients {
			clients[i] = newClient()
			senders[i] = ask(t, clients[i], server, strings.Repeat("?", i*3400))
		}
		buf := make([]byte, maxDatagram)
		for i, client := range clients {
			answer := strings.Repeat(strconv.Itoa(i), i*1700)
			_, err := server.WriteTo([]byte(answer), senders[i])
			require.NoError(t, err)
			n, err := client.Read(buf)
			require.NoError(t, err)
			require.Equal(t, answer, string(buf[:n]))
		}
	})
}

func TestClientBeyondTheLimitIsDropped(t *testing.T) {
	o := options{idle: time.Hour, maxClients: 1, runtime: core.Config{Cores: 1}}
	eachForwarder(t, o, func(t *testing.T, server net.PacketConn, newClient func() net.Conn) {
		first := newClient()
		sender := ask(t, first, server, "first")
		_, err := newClient().Write([]byte("second"))
		require.NoError(t, err)
		require.Equal(t, sender, ask(t, first, server, "first again"))
	})
}

func TestIdleClientMakesRoom(t *testing.T) {
	o := options{idle: 20 * time.Millisecond, maxClients: 1, runtime: core.Config{Cores: 1}}
	eachForwarder(t, o, func(t *testing.T, server net.PacketConn, newClient func() net.Conn) {
		ask(t, newClient(), server, "first")
		for second, buf := newClient(), make([]byte, 16); ; {
			_, err := second.Write([]byte("second"))
			require.NoError(t, err, "the first client never expired")
			require.NoError(t, server.SetDeadline(time.Now().Add(10*time.Millisecond)))
			n, _, err := server.ReadFrom(buf)
			if err == nil {
				require.Equal(t, "second", string(buf[:n]))
				return
			}
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		}
	})
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, o := range map[string]options{
		"--to needs":       {idle: 1, maxClients: 1},
		"missing port":     {idle: 1, maxClients: 1, to: "127.0.0.1"},
		"must be positive": {idle: 1},
	} {
		require.ErrorContains(t, run(t.Context(), o, nil), want)
	}
}

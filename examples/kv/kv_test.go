package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
)

// eachServer runs test against a store of three shards on every backend.
func eachServer(t *testing.T, test func(t *testing.T, address string)) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		listening, ended := make(chan net.Addr, 1), make(chan error, 1)
		config := core.Config{Cores: 3, Backend: backend, StallThreshold: -1, AbortTimeout: time.Minute}
		go func() { ended <- run(ctx, config, "127.0.0.1:0", func(addr net.Addr) { listening <- addr }) }()
		select {
		case addr := <-listening:
			test(t, addr.String())
			stop()
			assert.NoError(t, <-ended)
		case err := <-ended:
			t.Fatal(err)
		}
	})
}

// ask sends requests on a new connection and returns all that comes back.
func ask(t *testing.T, address, requests string) string {
	conn, err := net.Dial("tcp", address)
	if !assert.NoError(t, err) {
		return ""
	}
	defer conn.Close()
	assert.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		_, err := io.WriteString(conn, requests)
		assert.NoError(t, err)
		assert.NoError(t, conn.(*net.TCPConn).CloseWrite())
	})
	replies, err := io.ReadAll(conn)
	assert.NoError(t, err)
	return string(replies)
}

func bulk(s string) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(s), s) }

func array(args ...string) string {
	s := fmt.Sprintf("*%d\r\n", len(args))
	for _, arg := range args {
		s += bulk(arg)
	}
	return s
}

func TestReplies(t *testing.T) {
	const tooBig = "-ERR Protocol error: a request may have at most 1024 arguments and 1048576 bytes\r\n"
	long := strings.Repeat("v", maxPayload-len("SETk"))
	eachServer(t, func(t *testing.T, address string) {
		for _, c := range []struct{ requests, replies string }{
			{"PING\r\n\r\n*0\r\nping hi\n", "+PONG\r\n" + bulk("hi")},
			{array("ECHO", "a\r\nb"), bulk("a\r\nb")},
			{"GET a\nSET a 1\nSET b 2\n", "$-1\r\n+OK\r\n+OK\r\n"},
			{"GET a\nDEL a b c a\nGET b\n", bulk("1") + ":2\r\n$-1\r\n"},
			{array("SET", "", "") + array("GET", ""), "+OK\r\n" + bulk("")},
			{array("SET", "k", long) + "GET k\nGET k\n", "+OK\r\n" + bulk(long) + bulk(long)},
			{"CONFIG GET appendonly\nCONFIG GET x\nCOMMAND DOCS\n", array("appendonly", "no") + "*0\r\n*0\r\n"},
			{"SET a\nPING\n", "-ERR usage: SET key value\r\n+PONG\r\n"},
			{array("x\r\n+OK"), `-ERR unknown command "X\r\n+OK"` + "\r\n"},
			{"PING\n*1\r\n$-1\r\nPING\n", "+PONG\r\n" + `-ERR Protocol error: expected $ and a length, not "$-1"` + "\r\n"},
			{"*1\r\n$1\r\nPING\r\n", "-ERR Protocol error: an argument is longer than its header says\r\n"},
			{"*1025\r\n", tooBig},
			{"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$1048573\r\n", tooBig},
			{strings.Repeat("x", maxLine+1), "-ERR Protocol error: a line is longer than 4096 bytes\r\n"},
		} {
			got := ask(t, address, c.requests)
			assert.True(t, got == c.replies, "%.80q got %.120q, want %.120q", c.requests, got, c.replies)
		}
	})
}

func TestPipelinesAreAnsweredInOrder(t *testing.T) {
	eachServer(t, func(t *testing.T, address string) {
		var clients sync.WaitGroup
		for client := range 6 {
			clients.Go(func() {
				var requests, replies strings.Builder
				for i := range 1000 {
					key, value := fmt.Sprint(client, ":", i%17), fmt.Sprint(i)
					requests.WriteString(array("SET", key, value) + array("GET", key))
					replies.WriteString("+OK\r\n" + bulk(value))
				}
				assert.Equal(t, replies.String(), ask(t, address, requests.String()))
			})
		}
		clients.Wait()
	})
}

func TestEveryPrefixOfARequestIsPartial(t *testing.T) {
	for _, request := range []string{array("SET", "key", "a\r\nb"), "GET key\r\n"} {
		for n := range len(request) {
			_, _, err := parse([]byte(request[:n]))
			require.Equal(t, errPartial, err, "%q", request[:n])
		}
	}
}

package net_test

import (
	"bufio"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/net"
)

func stdEnds(t *testing.T, task *core.Task) (client, server *net.Conn) {
	ln, err := net.Listen(task, "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	client, err = net.Dial("tcp", ln.Addr().String()).Await(task)
	require.NoError(t, err)
	server, err = ln.Accept().Await(task)
	require.NoError(t, err)
	return client, server
}

func TestStdCarriesTheStandardCodecs(t *testing.T) {
	want := map[string]string{"text": strings.Repeat("percore ", 50_000)}
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		client, server := stdEnds(t, task)
		defer client.Close()
		defer server.Close()
		sender := task.Go(func(task *core.Task) error {
			std := client.Std(task)
			w := bufio.NewWriter(std)
			_, _ = w.WriteString("GET /next HTTP/1.1\r\nHost: example.test\r\n\r\n")
			zip, _ := gzip.NewWriterLevel(w, gzip.NoCompression)
			return errors.Join(json.NewEncoder(zip).Encode(want), zip.Close(), w.Flush(), std.(interface{ CloseWrite() error }).CloseWrite())
		})

		r := bufio.NewReader(server.Std(task))
		request, err := http.ReadRequest(r)
		require.NoError(t, err)
		assert.Equal(t, "example.test/next", request.Host+request.URL.Path)
		unzip, err := gzip.NewReader(r)
		require.NoError(t, err)
		var got map[string]string
		values := json.NewDecoder(unzip)
		require.NoError(t, values.Decode(&got))
		assert.True(t, want["text"] == got["text"])
		assert.Equal(t, io.EOF, values.Decode(&got))
		_, err = sender.Join().Await(task)
		assert.NoError(t, err)
	})
}

func TestStdReadEndsWithADeadlineOrAnAbort(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		client, server := stdEnds(t, task)
		defer client.Close()
		std := server.Std(task)
		defer std.Close()
		reader := task.Go(func(task *core.Task) error {
			_, err := io.ReadAll(client.Std(task))
			return err
		})
		require.NoError(t, std.SetReadDeadline(time.Now().Add(time.Millisecond)))
		_, err := std.Read(make([]byte, 1))
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
		reader.Abort()
		_, err = reader.Join().Await(task)
		assert.ErrorIs(t, err, context.Canceled)
	})
}

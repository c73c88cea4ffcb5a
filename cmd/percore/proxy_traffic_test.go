package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/internal/testkit/pattern"
)

// traffic is clients of every temper, which check each byte until they are stopped.
type traffic struct {
	t       testing.TB
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

func newTraffic(t testing.TB) *traffic {
	tr := &traffic{t: t}
	tr.ctx, tr.cancel = context.WithCancel(context.Background())
	t.Cleanup(tr.stop)
	return tr
}

// stop lets every stream end, and waits until all of each has been checked.
func (tr *traffic) stop() {
	tr.cancel()
	tr.workers.Wait()
}

// A temper is how one direction of a connection behaves.
type temper struct {
	chunk     int           // bytes in a write; with none, the stream ends at once
	sendPause time.Duration // between writes
	readPause time.Duration // between reads, until the traffic stops
}

var (
	chatty  = temper{chunk: 37, sendPause: 2 * time.Millisecond}
	bulk    = temper{chunk: 512 << 10, sendPause: 10 * time.Millisecond}
	slow    = temper{chunk: 256 << 10, readPause: 10 * time.Millisecond}
	stalled = temper{chunk: 256 << 10, readPause: time.Hour}
	ended   = temper{}
)

// tempers are those of the clients and upstreams of one set of connections.
var tempers = [][2]temper{
	{chatty, chatty}, {bulk, chatty}, {chatty, bulk}, {slow, chatty}, {stalled, stalled},
	{ended, chatty}, {chatty, ended}, {ended, stalled}, {slow, ended},
}

func (tr *traffic) pause(d time.Duration) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-tr.ctx.Done():
		}
	}
}

// relay opens one connection of each pair of tempers, through address to upstream.
func (tr *traffic) relay(upstream *rendezvous, address string) {
	for _, pair := range tempers {
		client, server := upstream.join(address)
		tr.stream(client, server, pair[0])
		tr.stream(server, client, pair[1])
	}
}

func (tr *traffic) stream(from, to *net.TCPConn, how temper) {
	require.NoError(tr.t, from.SetDeadline(time.Now().Add(5*patience)))
	total := make(chan int, 1)
	tr.workers.Go(func() {
		sent := 0
		defer func() { total <- sent }()
		for how.chunk > 0 && tr.ctx.Err() == nil {
			n, err := from.Write(pattern.At(sent, how.chunk))
			sent += n
			if !assert.NoError(tr.t, err, "%+v", how) {
				return
			}
			tr.pause(how.sendPause)
		}
		assert.NoError(tr.t, from.CloseWrite(), "%+v", how)
	})
	tr.workers.Go(func() {
		buf := make([]byte, 128<<10)
		for got := 0; ; {
			tr.pause(how.readPause)
			n, err := to.Read(buf)
			if err == nil {
				err = pattern.Check(got, buf[:n])
			}
			got += n
			if err == io.EOF {
				assert.Equal(tr.t, <-total, got, "%+v", how)
				return
			}
			if !assert.NoError(tr.t, err, "%+v", how) {
				to.Close() // or its writer would wait
				return
			}
		}
	})
}

// repeat calls step until it fails or the traffic stops.
func (tr *traffic) repeat(what string, step func() error) {
	tr.workers.Go(func() {
		for tr.ctx.Err() == nil && assert.NoError(tr.t, step(), what) {
			tr.pause(2 * time.Millisecond)
		}
	})
}

// arrive has one new client after another visit a mirror through address.
func (tr *traffic) arrive(address string) {
	offset := 0
	tr.repeat("a new client of "+address, func() error {
		offset++
		answer, err := exchange(address, pattern.At(offset, 3000))
		if err == nil && len(answer) != 3000 {
			err = fmt.Errorf("the answer has %d bytes", len(answer))
		}
		if err != nil {
			return err
		}
		return pattern.Check(offset, answer)
	})
}

// A browser makes requests on one connection, and neither retries nor reconnects.
type browser struct {
	conn peerConn
	in   *bufio.Reader
}

func newBrowser(conn peerConn) *browser { return &browser{conn, bufio.NewReader(conn)} }

func (b *browser) get(path string) ([]byte, error) {
	_ = b.conn.SetDeadline(time.Now().Add(patience)) // the write would fail too
	if _, err := fmt.Fprintf(b.conn, "GET %s HTTP/1.1\r\nHost: site\r\n\r\n", path); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(b.in, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK || response.Close {
		return nil, fmt.Errorf("status %d, closing %t", response.StatusCode, response.Close)
	}
	return io.ReadAll(response.Body)
}

// startPatternSite starts a server that answers /n with the pattern's first n bytes.
func startPatternSite(t testing.TB) string {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.Path[1:])
		_, _ = w.Write(pattern.At(0, size)) // the client finds out
	}))
	t.Cleanup(site.Close)
	return site.Listener.Addr().String()
}

// browse keeps one connection to a pattern site alive through address.
func (tr *traffic) browse(address string, think time.Duration) {
	b, size := newBrowser(dialPeer(tr.t, address)), 0
	tr.repeat("an HTTP client", func() error {
		tr.pause(think)
		size = (size + 7919) % 100_000
		body, err := b.get("/" + strconv.Itoa(size))
		if err == nil && len(body) != size {
			err = fmt.Errorf("the body has %d bytes of %d", len(body), size)
		}
		if err != nil {
			return err
		}
		return pattern.Check(0, body)
	})
}

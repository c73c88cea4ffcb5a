package load_test

import (
	"bufio"
	"cmp"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/bench/internal/load"
	"github.com/percore/percore/bench/internal/result"
	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
)

// serve answers one connection with reply.
func serve(reply func(net.Conn)) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		defer ln.Close()
		if conn, err := ln.Accept(); err == nil {
			defer conn.Close()
			reply(conn)
		}
	}()
	return ln.Addr().String()
}

func run(t *testing.T, backend core.Backend, round load.Round) (row result.Row, trouble error) {
	rt, err := core.Start(core.Config{Cores: 1, Backend: backend})
	require.NoError(t, err)
	defer func() { assert.NoError(t, rt.Shutdown(t.Context())) }()
	round.Lean, err = load.NewLean(round.Load, rt)
	require.NoError(t, err)
	measured, trouble, err := round.Run(t.Context(), rt)
	require.NoError(t, err)
	summary, err := result.Summarize(&result.File{
		Settings:   result.Settings{LoadCPUs: []int{0}},
		Contenders: []result.Contender{{Name: "a"}},
		Scenarios:  []result.Scenario{{Load: round.Load, Runs: []result.Run{{Contender: "a", Rounds: []result.Round{measured}}}}},
	})
	require.NoError(t, err)
	return summary.Tables[0].Rows[0], trouble
}

var oneConnection = result.Load{Workload: result.Echo, Connections: 1, MessageSize: 16, Depth: 1, Cores: 1}

func TestStallCountsAgainstEveryRequestThatFellDue(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		// The server answers nothing until the whole round has fallen due.
		const length = 100 * time.Millisecond
		round := load.Round{Load: oneConnection, Duration: length, Address: serve(func(conn net.Conn) {
			_, _ = io.CopyN(conn, readerAfter{conn, length}, 16)
			_, _ = io.Copy(conn, conn)
		})}
		round.Rate = 200
		row, _ := run(t, backend, round)
		assert.EqualValues(t, 20, row.Latency.Samples)
		assert.GreaterOrEqual(t, row.Latency.P50, length*4/10)
	})
}

type readerAfter struct {
	io.Reader
	delay time.Duration
}

func (r readerAfter) Read(p []byte) (int, error) {
	defer time.Sleep(r.delay)
	return r.Reader.Read(p)
}

func TestHTTPRepliesAreChecked(t *testing.T) {
	const ok = "HTTP/1.1 200 OK\r\nContent-Length: 16\r\n\r\n"
	for cause, answer := range map[string]func(path, first string) string{
		"":                   func(path, _ string) string { return ok + path },
		"differs":            func(_, first string) string { return ok + first },
		`"HTTP/1.1 502 Bad"`: func(path, _ string) string { return "HTTP/1.1 502 Bad\r\n\r\n" + path },
	} {
		coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
			t.Parallel()
			round := load.Round{Load: oneConnection, Duration: 500 * time.Millisecond, Address: serve(func(conn net.Conn) {
				var first string
				for requests := bufio.NewReader(conn); ; {
					r, err := http.ReadRequest(requests)
					if err != nil {
						return
					}
					first = cmp.Or(first, r.URL.Path)
					for piece := range slices.Chunk([]byte(answer(r.URL.Path, first)), 19) {
						_, _ = conn.Write(piece)
						time.Sleep(time.Millisecond)
					}
				}
			})}
			round.Workload = result.HTTP
			row, trouble := run(t, backend, round)
			if cause == "" {
				assert.NoError(t, trouble)
				assert.Positive(t, row.Latency.Samples)
			} else {
				assert.ErrorContains(t, trouble, cause)
			}
		})
	}
}

func TestSilentServerIsAnError(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		t.Parallel()
		row, trouble := run(t, backend, load.Round{Load: oneConnection, Duration: 500 * time.Millisecond,
			Address: serve(func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })})
		assert.EqualValues(t, 1, row.Errors)
		assert.ErrorContains(t, trouble, "stopped answering")
	})
}

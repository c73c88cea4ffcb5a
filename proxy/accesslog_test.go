package proxy

import (
	"bytes"
	"errors"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAccessLinesAreThoseOfSlog(t *testing.T) {
	var want bytes.Buffer
	forms := []*lineForm{{json: true}, {}}
	handlers := []slog.Handler{slog.NewJSONHandler(&want, nil), slog.NewTextHandler(&want, nil)}
	random := rand.New(rand.NewPCG(1, 2))
	for _, zone := range []*time.Location{time.UTC, time.FixedZone("", -(3*3600 + 1800))} {
		ended := time.Unix(1_800_000_000+int64(random.IntN(1e6)), 0).In(zone)
		for c := range 256 {
			text := string([]byte{'a', byte(c)})
			step := time.Duration(math.Pow10(c % 10))
			ended = ended.Add(step * time.Duration(1+random.IntN(9))).Truncate(step)
			took := time.Duration(random.Int64() >> (c % 64))
			client := &connection{
				Client: Client{Source: netip.MustParseAddrPort("[fe80::1%eth0]:1"), Destination: netip.MustParseAddrPort("192.0.2.1:80")},
				front:  &front{name: "main", proxy: &Proxy{clock: clock{started: ended.Add(-took)}}},
				server: weightedPool(RoundRobin, 1).upstreams[0].servers[0],
			}
			request := &requestRecord{method: "GET", target: []byte(text), userAgent: []byte("<a> & b"), status: 200, duration: took}
			for _, r := range []accessRecord{{ended: ended, request: request}, {ended: ended, err: errors.New(text)}} {
				r.connection = client
				for i, form := range forms {
					line := form.spell(&r)
					if c < ' ' || c > '~' || c == '"' || c == '\\' {
						require.Nil(t, line, "%q", text)
						continue
					}
					want.Reset()
					require.NoError(t, handlers[i].Handle(t.Context(), r.record()))
					require.Equal(t, want.String(), string(line))
				}
			}
		}
	}
}

func TestAccessLogMovesAwayFromAStalledStandardOutput(t *testing.T) {
	reader, stalled, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	defer stalled.Close()
	require.NoError(t, stalled.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
	_, err = stalled.Write(make([]byte, 1<<22))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, stalled.SetWriteDeadline(time.Time{}))

	upstream, _ := countingEcho(t)
	config := manyRoutes("", 0, upstream, HealthCheck{})
	config.Listeners[0].Upstreams = []Upstream{{Address: upstream}}
	config.AccessLog.Output = "stdout"
	stdout := os.Stdout
	os.Stdout = stalled
	p, err := New(config, Options{Logger: slog.New(slog.DiscardHandler)})
	os.Stdout = stdout
	require.NoError(t, err)
	defer p.Close()
	require.NoError(t, p.begin())
	visit := func() {
		if conn, err := net.Dial("tcp", p.Addrs()[0].String()); err == nil {
			conn.Close()
		}
	}
	require.Eventually(t, func() bool { visit(); return len(p.access.items) > 2 }, time.Minute, 10*time.Millisecond)

	config.AccessLog.Output = filepath.Join(t.TempDir(), "access.log")
	_, err = p.Reload(config)
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		logged, _ := os.ReadFile(config.AccessLog.Output)
		return len(logged) > 0
	}, time.Minute, 10*time.Millisecond)
}

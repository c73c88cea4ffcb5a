package proxy

import (
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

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

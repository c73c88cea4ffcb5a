//nolint:errcheck // frames are written to memory, and a test checks what answers them
package h2

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
)

// uploads opens n requests with bodies, to a server with those windows.
func uploads(t *testing.T, n int, streamWindow, connWindow uint32) *rig {
	r := client(t, http2.Setting{ID: http2.SettingInitialWindowSize, Val: streamWindow})
	r.WriteWindowUpdate(0, connWindow-initialWindow)
	r.feed()
	for range n {
		r.conn.Request(r.Accept(), RequestHead{Method: "POST", Path: []byte("/")}, list(), -1, false)
	}
	return r
}

func TestUnreadUploadsLeaveTheOthersSomeWindow(t *testing.T) {
	body := make([]byte, 1<<20)
	for _, n := range []int{2, 3, 10, 100} {
		r := uploads(t, n, 1<<20, 1<<20)
		for _, c := range r.calls {
			assert.GreaterOrEqual(t, r.conn.Send(&c.Stream, body, false), minLoan, "of %d", n)
		}
		assert.True(t, r.conn.Choked())
	}
}

func TestUploadsReachTheCreditOfAServerThatWaitsForHalfAWindow(t *testing.T) {
	body := make([]byte, 1<<20)
	for _, connWindow := range []int{1 << 16, 256 << 10, 1 << 20, 1 << 30} {
		for _, n := range []int{1, 250} {
			r := uploads(t, n, 1<<20, uint32(connWindow))
			assert.Greater(t, r.conn.Send(&r.calls[0].Stream, body, false), min(connWindow, len(body))/2)
		}
	}
}

func TestCreditForEachSmallReadIsNoFlood(t *testing.T) {
	r := uploads(t, 1, 1<<20, 1<<20)
	s := &r.calls[0].Stream
	for range r.conn.Send(s, make([]byte, 512<<10), false) / 128 {
		r.WriteWindowUpdate(0, 128)
		r.WriteWindowUpdate(s.ID(), 128)
	}
	r.feed()
	require.NoError(t, r.conn.Err())
}

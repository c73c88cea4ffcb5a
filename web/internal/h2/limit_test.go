//nolint:errcheck // frames are written to memory, and a test checks what answers them
package h2

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
)

// releaseReset plays a server that drops a request as soon as it is reset.
func (r *rig) releaseReset() {
	if c := r.calls[len(r.calls)-1]; c.err != nil {
		r.conn.Release(&c.Stream)
	}
}

func TestFloodEndsTheConnectionAndATrickleDoesNot(t *testing.T) {
	for name, flood := range map[string]struct {
		rate rate
		send func(r *rig, id uint32)
	}{
		"resets":           {resetRate, func(r *rig, id uint32) { r.headers(id, true, post()...); r.WriteRSTStream(id, 8) }},
		"provoked resets":  {resetRate, func(r *rig, id uint32) { r.headers(id, true, post()...); r.WriteData(id, true, []byte{0}) }},
		"malformed heads":  {resetRate, func(r *rig, id uint32) { r.headers(id, true) }},
		"pings":            {pingRate, func(r *rig, _ uint32) { r.WritePing(false, [8]byte{}) }},
		"settings":         {settingsRate, func(r *rig, _ uint32) { r.WriteSettings() }},
		"empty data":       {emptyRate, func(r *rig, _ uint32) { r.WriteData(1, false, nil) }},
		"padding":          {emptyRate, func(r *rig, _ uint32) { r.WriteDataPadded(1, false, nil, []byte{0}) }},
		"priorities":       {emptyRate, func(r *rig, id uint32) { r.WritePriority(id, http2.PriorityParam{}) }},
		"unknown frames":   {emptyRate, func(r *rig, _ uint32) { r.raw(0xfe, 0, 0) }},
		"small increments": {emptyRate, func(r *rig, _ uint32) { r.WriteWindowUpdate(0, 1) }},
	} {
		t.Run(name, func(t *testing.T) {
			run := func(gap time.Duration) (sent int, err error) {
				r := server(t)
				r.now = time.Hour // which saves up nothing
				r.headers(1, false, post()...)
				for ; sent < 2*flood.rate.burst && r.conn.Err() == nil; sent++ {
					flood.send(r, uint32(3+2*sent))
					r.feed()
					r.releaseReset()
					r.now += gap
				}
				return sent, r.conn.Err()
			}
			sent, err := run(0)
			assert.Equal(t, Error{Code: EnhanceYourCalm, Reason: flood.rate.reason}, err)
			assert.InDelta(t, flood.rate.burst, sent, 5)
			_, err = run(time.Second / time.Duration(flood.rate.perSecond))
			assert.NoError(t, err)
		})
	}
}

func TestBusyPeerMeetsNoLimit(t *testing.T) {
	r := server(t, setting(4, 1<<20))
	for i := range uint32(3 * resetRate.burst) {
		id := 1 + 2*i
		r.headers(id, false, post()...)
		r.WritePriority(id, http2.PriorityParam{})
		r.feed()
		s := &r.calls[i].Stream
		if i%3 == 0 { // the others are cancelled at once
			r.conn.Respond(s, 200, list(), -1, false)
			r.conn.Send(s, []byte("x"), false)
			r.WritePing(false, [8]byte{})
			r.WriteWindowUpdate(0, 1)
			r.WriteWindowUpdate(id, 1)
		}
		r.WriteRSTStream(id, http2.ErrCodeCancel)
		r.feed()
		r.conn.Release(s)
		require.NoError(t, r.conn.Err())
	}
}

func TestCallsThatTimeOutMeetNoLimit(t *testing.T) {
	r := server(t)
	for round := range uint32(40) {
		for i := range uint32(DefaultMaxStreams) {
			r.headers(1+2*(round*DefaultMaxStreams+i), true, post()...)
		}
		r.feed()
		r.now += youth
		for _, c := range r.calls {
			r.WriteRSTStream(c.ID(), http2.ErrCodeCancel)
			r.feed()
			r.conn.Release(&c.Stream)
		}
		r.calls = nil
		r.expect()
	}
}

func TestResetsCannotPileUpWork(t *testing.T) {
	r := server(t)
	for i := range uint32(unreleasedFactor*DefaultMaxStreams + 1) {
		r.headers(1+2*i, true, post()...)
		r.WriteRSTStream(1+2*i, http2.ErrCodeCancel)
	}
	r.expect("RST 2001 REFUSED_STREAM")
}

func TestLargeHeadFailsOnlyItsStream(t *testing.T) {
	r := server(t)
	r.headers(1, true, post("a", strings.Repeat("~", DefaultMaxHeaderList))...)
	bomb := post()
	for range 3000 {
		bomb = append(bomb, "cookie", strings.Repeat("c", 3000)) // one byte each
	}
	r.headers(3, true, bomb...)
	r.headers(5, false, post("a", strings.Repeat("~", DefaultMaxHeaderList-300))...)
	r.headers(5, true, bomb[8:]...)
	r.expect("RST 5 ENHANCE_YOUR_CALM")
	assert.Equal(t, []string{"too large", "end"}, r.calls[0].events)
	assert.Equal(t, []string{"too large", "end"}, r.calls[1].events)
	assert.Contains(t, r.calls[2].events[0], "POST / host=a a=~")
}

func TestEndlessHeadEndsTheConnection(t *testing.T) {
	for size, frames := range map[int]int{0: 74, maxPayload: 10} {
		r := server(t)
		r.raw(frameHeaders, 0, 1)
		for range frames - 1 {
			r.WriteContinuation(1, false, make([]byte, size))
		}
		r.expect()
		assert.EqualValues(t, 1, r.conn.InHead())
		r.WriteContinuation(1, false, make([]byte, size))
		r.expect("GOAWAY 0 ENHANCE_YOUR_CALM")
	}
}
